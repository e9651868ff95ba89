// The versions that the rules have had.

import { fill, h } from "../lib/dom.js";
import { dateAndTime } from "../lib/format.js";
import { badge, empty, problem, showResult } from "../lib/widgets.js";
import { diffView } from "./editor.js";
import { rollBack } from "./publishing.js";

const HOW = { file: "From the file", deploy: "Published by", rollback: "Rolled back by", restore: "Restored" };

export function historyTab({ database, address, bench, refresh }) {
  const element = h("div.decisions");
  const opened = h("div.stack.tight");
  let history;
  let source;

  const chosen = () => history.versions.find(({ number }) => String(number) === address.params.version);
  const textOf = async (version) =>
    version ? (await database.report(`rules/versions/${version.number}`)).content : "";

  async function details(version) {
    const earlier = history.versions.find(({ number }) => number < version.number);
    const [before, after] = await Promise.all([earlier, version].map(textOf));
    const diff = earlier && (await database.post("compare-rules", { before, after }));
    if (version === chosen()) bench.show(after, `This is version ${version.number}.`);
    const onclick = () => rollBack(database, version.number, () => (choose(), refresh()));
    return [
      earlier ? diffView(diff) : h("p.muted", "No earlier version is kept to compare it with."),
      database.writable && after !== source && h("div", h("button", { onclick }, "Roll back to this version")),
    ];
  }

  function choose(version) {
    address.change({ version: version && String(version.number) });
    if (!version) bench.back();
    draw();
    element.querySelector("[aria-expanded=true]")?.focus();
  }

  function line(version) {
    const { number, time, how, who, file, message } = version;
    const isChosen = version === chosen();
    const heading = h(
      "button.version",
      { "aria-expanded": String(isChosen), onclick: () => choose(isChosen ? undefined : version) },
      h("span.row", h("strong", `Version ${number}`), number === history.inForce && badge("In force", "good")),
      message && h("span", { dir: "auto" }, message),
      h(
        "small.muted",
        `${dateAndTime(new Date(time))} · ${HOW[how]} ${how === "file" ? file.split(/[\\/]/).at(-1) : who}`,
      ),
    );
    return h("div.decision.stack.tight", heading, isChosen && opened);
  }

  function draw() {
    const none = empty("shield", "No versions yet", "Rules get one when they are published, or read from a file.");
    fill(element, history.versions.length ? history.versions.map(line) : none);
    if (chosen()) showResult(fill(opened), () => details(chosen()));
  }

  return {
    element,
    async update(report) {
      if (history && source === report.source) return;
      source = report.source;
      try {
        history = await database.report("rules/versions");
        draw();
      } catch (error) {
        fill(element, problem(error));
      }
    },
    redraw: () => history && draw(),
  };
}
