// Starts the console: the sidebar, and whichever page the address names.

import { Database, onSignedOut, session } from "./lib/api.js";
import { signOut } from "./lib/credentials.js";
import { dialog } from "./lib/dialog.js";
import { fill, h } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import { currentRoute, go, href, remember } from "./lib/route.js";
import { badge, brand, empty, iconButton, labelled, problem, select, textInput } from "./lib/widgets.js";
import { signInAgain, signInScreen } from "./sign-in.js";

/** Each page is `pages/NAME.js`. Its default export takes `{database, params, signal}` and returns its content. */
const SECTIONS = {
  Explore: {
    data: ["Data", "data"],
    query: ["Query", "search"],
    pipeline: ["Pipeline", "pipeline"],
    users: ["Users", "users"],
  },
  Configure: { indexes: ["Indexes", "index"], rules: ["Rules", "shield"], modeling: ["Derived and triggers", "bolt"] },
  Understand: {
    keys: ["Key Visualizer", "heat"],
    doctor: ["Doctor", "pulse"],
    slow: ["Slow queries", "clock"],
    billing: ["Billing", "bill"],
    write: ["Life of a write", "write"],
  },
  Operate: {
    usage: ["Usage", "chart"],
    backups: ["Backups", "archive"],
    access: ["Keys", "key"],
    cluster: ["Cluster", "cluster"],
  },
};
const PAGES = Object.assign({}, ...Object.values(SECTIONS));
const THEME_KEY = "firebrick-theme";
const ANOTHER = "another";

const sidebar = h("aside.sidebar");
const main = h("main", { tabindex: -1 });
let leaving = new AbortController();

function switchTheme() {
  const theme = document.documentElement.dataset;
  const dark = theme.theme ? theme.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME_KEY, (theme.theme = dark ? "light" : "dark"));
}

function openAnother() {
  const [project, id] = [textInput("Project id", { required: true }), textInput("Database id", { value: "(default)" })];
  dialog("Open a database", [labelled("Project", project), labelled("Database", id)], "Open", () =>
    go("data", { db: `projects/${project.value}/databases/${id.value}` }),
  );
}

function databasePicker(server, current, page) {
  const label = (name) => name.replace(/^projects\/(.*)\/databases\/(.*)$/, "$1 / $2").replace(" / (default)", "");
  const names = [...new Set([...server.databases.map(({ name }) => name), current ?? []].flat())];
  const choices = Object.fromEntries(names.map((name) => [name, label(name)]));
  const picker = select("Database", server.production ? choices : { ...choices, [ANOTHER]: "Open another…" }, current);
  picker.onchange = () => {
    if (picker.value !== ANOTHER) return go(page, { db: picker.value });
    picker.value = current;
    openAnother();
  };
  return picker;
}

function drawSidebar(server, name, page) {
  const link = ([key, [title, symbol]]) =>
    h("a", { href: href(key), "aria-current": key === page && "page" }, icon(symbol), title);
  fill(
    sidebar,
    brand(),
    name && databasePicker(server, name, page),
    h(
      "nav",
      { "aria-label": "Pages" },
      Object.entries(SECTIONS).map(([title, pages]) => [h("h3", title), Object.entries(pages).map(link)]),
    ),
    h(
      "footer",
      h("span", `${server.production ? "serve" : "dev"} · ${server.version}`),
      server.read_only && badge("Read-only", "info"),
      iconButton("theme", "Switch between light and dark", switchTheme),
      server.production && iconButton("leave", "Sign out", signOut),
    ),
  );
  sidebar.querySelector("[aria-current]").scrollIntoView({ block: "nearest", inline: "center" });
}

function welcome() {
  return h(
    "div.card",
    empty(
      "data",
      "No database yet",
      "One appears when an app first uses it. Point yours here with ",
      h("code", `FIRESTORE_EMULATOR_HOST=${location.host}`),
      ", or try ",
      h("code", "firebrick demo"),
      ".",
    ),
    h("footer", h("button.primary", { onclick: openAnother }, "Open a database")),
  );
}

async function drawPage() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const server = await session();
  const { page: wanted, params } = currentRoute();
  const page = Object.hasOwn(PAGES, wanted) ? wanted : "data";
  const name = params.db ?? server.databases[0]?.name;
  const { default: draw } = await import(`./pages/${page}.js`);
  if (signal.aborted) return;

  remember(page, { ...params, db: name });
  document.title = `${PAGES[page][0]} · Firebrick`;
  if (!main.isConnected) {
    fill(
      document.body,
      h("button.skip", { onclick: () => main.focus() }, "Skip to the page"),
      h("div.shell", sidebar, main),
    );
  } else {
    main.focus();
  }
  drawSidebar(server, name, page);
  const known = server.databases.find((database) => database.name === name);
  const database = name && new Database({ name, ...known, writable: !server.read_only });
  fill(main, database ? draw({ database, params, signal }) : welcome());
}

const start = () => drawPage().catch(showFailure);

function showFailure(error) {
  if (error.status === "UNAUTHENTICATED") fill(document.body, signInScreen(start));
  else fill(main.isConnected ? main : document.body, problem(error));
}

document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";
onSignedOut(signInAgain);
addEventListener("hashchange", start);
start();
