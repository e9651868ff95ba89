// The project's backups, and putting this database back as it was.

import { dialog, toast } from "../lib/dialog.js";
import { download, fill, h } from "../lib/dom.js";
import { bytes, dateAndTime, number, shellWord } from "../lib/format.js";
import { go } from "../lib/route.js";
import {
  badge,
  card,
  empty,
  iconButton,
  labelled,
  liveView,
  pageHeader,
  snippet,
  stats,
  table,
} from "../lib/widgets.js";

const REFRESH_SECONDS = 5;
const RECOVERY = "pointInTimeRecoveryEnablement";
const SCHEDULE = '[backup]\ntarget = "/mnt/backups"\nschedule = "0 3 * * *"\nretention-days = 14';

const when = (time) => dateAndTime(new Date(time));

/** As a `datetime-local` box has it. */
const localTime = (date) => new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);

function backupActions(database, backup, refresh) {
  const of = `the backup of ${when(backup.time)}`;
  const warning = h(
    "p",
    `It has ${bytes(backup.sizeBytes)}. It is not encrypted, and holds your users' password hashes.`,
  );
  async function save({ signal }) {
    download(`${database.project}-${backup.id}.backup`, [await database.backupFile(backup.id, signal)]);
  }
  async function remove() {
    await database.backups("DELETE", backup.id);
    toast("Deleted");
    refresh();
  }
  const command = `firebrick restore ${shellWord(backup.location)} --replace`;
  const restoring = [
    h("p", "Run this where that location can be read. It replaces the documents of every database in the backup."),
    snippet(command),
    h(
      "p.muted",
      "For serve, add ",
      h("code", "--key FILE"),
      ". To keep what is here, give another ",
      h("code", "--project"),
      ".",
    ),
  ];
  return h(
    "div.unbroken",
    iconButton("download", `Download ${of}`, () =>
      dialog(`Download ${of}`, warning, "Download", save, { onlyReads: true }),
    ),
    database.writable && [
      iconButton("history", `Restore ${of}`, () => dialog(`Restore ${of}`, restoring)),
      iconButton("trash", `Delete ${of}`, () =>
        dialog(`Delete ${of}?`, h("p", "This cannot be undone."), "Delete", remove),
      ),
    ],
  );
}

function backupsView(database, { target, schedule, backups }, refresh) {
  const documents = (backup) =>
    Object.entries(backup.documents).map(([id, count], _, all) => h("div", all.length > 1 && `${id}: `, number(count)));
  const columns = [
    ["Taken", (backup) => [when(backup.time), h("div", h("code.muted", backup.id))]],
    ["Documents", documents, "numeric"],
    ["Size", (backup) => bytes(backup.sizeBytes), "numeric"],
    ["Kept until", (backup) => (backup.expireTime ? when(backup.expireTime) : "It is deleted")],
    ["Actions", (backup) => backupActions(database, backup, refresh)],
  ];
  const plan = schedule
    ? ["On the schedule ", h("code", schedule.cron), ` in ${schedule.timeZone}, to `, h("code", target), "."]
    : ["They go to ", h("code", target), "."];
  return [
    schedule?.failures > 0 && h("p.notice.bad", `The last scheduled backup failed: ${schedule.error}`),
    schedule &&
      h(
        "div.moments",
        stats({
          "Last scheduled backup": schedule.lastSuccessTime ? when(schedule.lastSuccessTime) : "None yet",
          Next: when(schedule.nextTime),
          "Each is kept for": `${schedule.retentionDays} days`,
        }),
      ),
    card(
      `Backups of ${database.project}`,
      !schedule && badge("No schedule", "warn"),
      backups.length
        ? table(columns, backups.toReversed())
        : empty("archive", "No backups yet", "Each holds all the project's databases, rules, indexes and users."),
      h(
        "footer.stack.tight",
        h("p", plan),
        !schedule &&
          h(
            "details",
            h("summary", "To back up every night, add this to firebrick.toml and restart"),
            snippet(SCHEDULE),
          ),
      ),
    ),
  ];
}

function rewind(database, time, title = `Rewind to ${when(time)}?`) {
  const help = [
    h("p", `This undoes every write to ${database.project} / ${database.id} since then. You can undo the rewind.`),
    h("p.muted", "Apps can see it part done, and can still write. No triggers fire. Rules, indexes and users stay."),
  ];
  dialog(title, help, "Rewind", async () => {
    const { operation, undoTime } = await database.own("POST", "rewind", { time });
    go("backups", { operation: operation.split("/").at(-1), to: time, undo: undoTime });
  });
}

/** Of the rewind that the address names. */
function rewindView(database, { to, undo }, { done, error }) {
  const onclick = () => rewind(database, undo, `Undo the rewind, and every write since ${when(undo)}?`);
  const [tone, text] = error
    ? ["bad", `The rewind stopped part done: ${error.message}`]
    : done
      ? ["good", `The database was put back as it was on ${when(to)}.`]
      : ["info", `Rewinding to ${when(to)}…`];
  const undoing = done && database.writable && h("button", { onclick }, "Undo");
  return h(`div.notice.${tone}.row`, { role: "status" }, h("span.grow", text), undoing);
}

function recoveryCard(database, signal) {
  const time = h("input", { type: "datetime-local", step: 1, required: true });
  const earliest = h("strong");
  let wasOn, line; // the earliest time moves on by itself, which must not take the focus from the button
  const state = liveView(signal, () => database.settings(), draw, REFRESH_SECONDS);

  function draw(settings) {
    const isOn = settings[RECOVERY].endsWith("_ENABLED");
    const turn = `Turn ${isOn ? "off" : "on"}`;
    const effect = isOn
      ? "Versions that are over an hour old are removed, and you can no longer go back to them."
      : "From now on old versions are kept for 7 days, which takes more disk.";
    async function submit() {
      await database.settings({ [RECOVERY]: `POINT_IN_TIME_RECOVERY_${isOn ? "DISABLED" : "ENABLED"}` });
      state.refresh();
    }
    fill(earliest, when(settings.earliestVersionTime));
    time.min = localTime(new Date(Date.parse(settings.earliestVersionTime) + 999));
    if (wasOn !== (wasOn = isOn)) {
      const onclick = () => dialog(`${turn} point-in-time recovery?`, h("p", effect), turn, submit);
      line = h(
        "div.row",
        h("p.grow", `Old versions are kept for ${isOn ? "7 days" : "an hour"}, and reach back to `, earliest, "."),
        database.writable && h("button", { onclick }, `${turn} 7-day recovery`),
      );
    }
    return line;
  }

  function onsubmit(event) {
    event.preventDefault();
    rewind(database, new Date(time.value).toISOString());
  }

  const form = h(
    "form.row.to-the-end",
    { onsubmit },
    labelled("Put the documents back as they were at", time),
    h("button", "Rewind…"),
  );
  return card("Go back to an earlier time", null, h("div.padded.stack.recovery", state, database.writable && form));
}

export default function backupsPage({ database, params, signal }) {
  const refresh = () => backups.refresh();
  const load = () => database.backups("GET");
  const backups = liveView(signal, load, (found) => backupsView(database, found, refresh), REFRESH_SECONDS);

  function backUp() {
    const help = h("p", "It is one snapshot of the whole project. Writes go on while it is taken and checked.");
    dialog(`Back up ${database.project} now?`, help, "Back up", async ({ progress }) => {
      progress("Backing up…");
      toast(`Backed up ${bytes((await database.backups("POST")).sizeBytes)}`);
      refresh();
    });
  }

  const operation = () => database.rest("GET", `operations/${params.operation}`);
  return [
    pageHeader(
      "Backups",
      "Copies of the project, and a way to undo bad writes.",
      database.writable && h("button.primary", { onclick: backUp }, "Back up now"),
    ),
    params.operation && liveView(signal, operation, (found) => rewindView(database, params, found)),
    recoveryCard(database, signal),
    backups,
  ];
}
