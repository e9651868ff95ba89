"""When a sequencer gives tickets. The simulation checks that they are safe; this, that they are not withheld."""

import asyncio

from firebrick.database import tickets
from firebrick.database.tickets import Ask, Report, Touch
from tests.support.embedded import open_database


async def ask(database, path):
    touch = Touch(database.closed, [database.layout.document(path)], [])
    return tickets.decode_grant(await database.answer_writer(tickets.encode(Ask(b"", 0, [touch]))))


async def open_office(database):
    assert (await ask(database, "c/first")).swap is None
    await database.leader().flush()
    await database.leader().flush()


async def abandon(database, grants):
    reports = (tickets.encode(Report(grant.first, grant.first, None)) for grant in grants)
    await asyncio.gather(*map(database.answer_writer, reports))


async def test_an_ask_waits_for_a_slot_since_a_refusal_would_load_the_sequencer_more():
    async with open_database() as database:
        await open_office(database)
        grants = [await ask(database, f"c/{n}") for n in range(20)]
        assert all(grant.swap for grant in grants)
        await abandon(database, grants)
        assert database.closed >= grants[-1].first


async def test_tickets_begin_only_once_a_new_sequencer_has_done_its_duties():
    async def try_for_a_ticket(database):
        await open_office(database)
        early.append(await ask(database, "c/a"))

    early = []
    async with open_database() as database:
        await database.resign()
        database.duties.on_lead.append(try_for_a_ticket)
        await database.lead()
        assert [grant.swap for grant in early] == [None]
        await open_office(database)
        grant = await ask(database, "c/a")
        assert grant.swap
        await abandon(database, [grant])
