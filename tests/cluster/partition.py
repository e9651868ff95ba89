"""Cut off the zone, or the region, that has the sequencer and the engine's leaders. `test_partitions` runs this."""

import sys

from firebrick.cluster.local import local_engine
from firebrick.cluster.local.engine import LAYOUTS
from tests.cluster.workload import Workload, spread_over_shards
from tests.support.cluster import sequencer_of, servers_on, status
from tests.support.network import Network
from tests.support.servers import wait_until

DATABASE = "projects/partition/databases/(default)"


def recipe(engine, zone):
    flags = ["--storage", engine.url(zone=zone), "--host", zone.host, "--region", zone.region]
    return [*flags, "--primary-region", "east"], {"prefix": zone.enter}


def main(name, layout):
    with Network(LAYOUTS[layout]) as network, local_engine(name, network.zones) as engine:
        zones = [zone for zone in network.zones if not zone.witness]
        with servers_on(*(recipe(engine, zone) for zone in zones)) as servers:
            servers[0].client("partition").document("first/write").set({})
            if name == "mongodb":
                spread_over_shards(engine.url())
            with Workload(servers, DATABASE) as workload:
                lost = [zone for zone in zones if zone.region == "east"] if layout == "regions" else zones[:1]
                stranded, kept = servers[: len(lost)], servers[len(lost) :]

                def leaders():
                    return [shard["leader"] or "" for shard in status(kept[0])["shards"]]

                def leaders_are_in(zones):
                    return all(leader.partition(":")[0] in [zone.host for zone in zones] for leader in leaders())

                assert sequencer_of(DATABASE, servers) in stranded
                assert leaders_are_in(lost)
                network.cut_off(*lost)
                workload.avoid(*stranded)
                print(f"writes resumed after {workload.wait_for_commits():.1f} s")
                assert sequencer_of(DATABASE, kept)
                workload.read_through(stranded)  # which may fail, but may not answer with the past

                network.cut_off()
                if layout == "regions":
                    wait_until(lambda: leaders_are_in(lost), "the engine's leaders to return")
                    wait_until(lambda: sequencer_of(DATABASE, servers[::-1]) in stranded, "the sequencer to return")
                engine.wait_until_whole()
                workload.avoid()
                workload.wait_for_commits()


if __name__ == "__main__":
    main(*sys.argv[1:])
