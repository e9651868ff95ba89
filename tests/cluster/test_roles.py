"""Moments in a server's changes of role that the simulation has found, and that are too rare to leave to its seeds."""

from firebrick.cluster.members import Member, Members
from firebrick.cluster.peers import Peers
from firebrick.cluster.roles import Role
from firebrick.database import Database
from tests.support.embedded import contents, mutation, open_database, write


def another_servers_view_of(database):
    number = int.from_bytes(database.layout.prefix)
    return Database(database.name, number, database.store, database.options, database.duties)


async def test_a_server_that_is_handed_a_database_before_it_knows_that_it_lost_it_catches_up():
    async with open_database() as theirs:
        ours, members = another_servers_view_of(theirs), Members(theirs.store, Member(id="us", address="here:1"))
        await theirs.resign()
        role = Role(ours, members, Peers(members))
        await role.start()
        await write(ours, {"c/cleared": {}})
        await theirs.lead()
        await theirs.clear()
        epoch = theirs.leader().epoch
        await theirs.resign()

        await role.take(epoch, b"")
        assert ours.leader().epoch == epoch + 1
        assert await contents(await ours.snapshot()) == {}
        await role.stop()
        await ours.resign()


async def test_a_group_is_not_prepared_before_the_sequencers_clock_is_known():
    """Its server timestamps would be in 1970."""
    async with open_database() as theirs:
        ours, prepared = another_servers_view_of(theirs), []
        outcomes = await ours.writer.commit_group(
            [[mutation(ours, "c/a", {})]], lambda *commit: prepared.append(commit)
        )
        assert (outcomes, prepared) == ([None], [])
