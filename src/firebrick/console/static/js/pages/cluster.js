// Servers, the engine's shards, and where this database's key ranges are.

import { clusterStatus } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dateAndTime, number, words } from "../lib/format.js";
import { badge, card, liveView, pageHeader, stats, table } from "../lib/widgets.js";

const ENGINES = { rocksdb: "Embedded", postgresql: "PostgreSQL", mongodb: "MongoDB" };
const TONES = { live: "good", leaving: "warn", lost: "bad", leader: "good", follower: "info", down: "bad" };

function report(name, [{ engine, servers, databases, shards }, ranges]) {
  const sequencer = databases.find((database) => database.name === name)?.sequencer;
  const leaders = new Map(shards.map((shard) => [shard.name, shard.leader]));
  const role = ({ address, state }) =>
    state === "lost" ? "–" : address === sequencer ? "Sequences writes" : "Reads and writes";
  const sequenced = ({ address, state }) => databases.filter((each) => each.sequencer === address && state !== "lost");
  const replica = ({ address, role }) => badge(`${address} · ${role}`, TONES[role]);
  const why = ({ kept_until: until }) =>
    until && [
      badge("Split for load", "warn"),
      h("div", h("small.muted", `until ${dateAndTime(new Date(until * 1000))}`)),
    ];
  return [
    stats({
      Engine: ENGINES[engine],
      Servers: number(servers.length),
      Shards: number(shards.length),
      "Ranges of this database": number(ranges.length),
    }),
    card(
      "Servers",
      null,
      table(
        [
          ["Address", (server) => h("code", server.address)],
          ["State", (server) => badge(words(server.state), TONES[server.state])],
          ["Role in this database", role],
          ["Region", (server) => server.region ?? "–"],
          ["Release", (server) => server.release],
          ["Databases sequenced", (server) => number(sequenced(server).length), "numeric"],
        ],
        servers,
      ),
    ),
    card(
      "Shards",
      null,
      table(
        [
          ["Shard", (shard) => shard.name],
          ["Replicas", (shard) => h("div.row", shard.replicas.map(replica))],
        ],
        shards,
      ),
    ),
    card(
      "Key ranges",
      null,
      table(
        [
          ["From", (range) => h("code", range.start)],
          ["Shard", (range) => range.shard],
          ["Leader", (range) => leaders.get(range.shard) ?? "unknown"],
          ["", why],
        ],
        ranges,
      ),
      shards.length === 1 &&
        h("footer", "This engine keeps all keys together. A sharded MongoDB splits them by size and by load."),
    ),
  ];
}

export default function clusterPage({ database, signal }) {
  return [
    pageHeader("Cluster", "The servers, and where the engine keeps this database."),
    liveView(
      signal,
      () => Promise.all([clusterStatus(), database.get("ranges")]),
      (data) => report(database.name, data),
    ),
  ];
}
