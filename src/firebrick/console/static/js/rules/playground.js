// Trying a request as some user, under the edited rules and those in force. Nothing is written.

import { isCollection, parentOf, pastedPlace } from "../data/paths.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { href, listIn, oneOf } from "../lib/route.js";
import { checkbox, labelled, select, showResult, snippet, textInput } from "../lib/widgets.js";
import { filterList, orderList, structuredQuery } from "../query/clauses.js";
import { decisionView, toneOf } from "./decisions.js";

const METHODS = { get: "get", list: "list", create: "create", update: "update", set: "set", delete: "delete" };
const WITH_FIELDS = ["create", "update", "set"];
const ACCOUNTS = {
  none: "No account has this id or address, so the token has little but a uid.",
  disabled: "This account is disabled, so it would get no token at all.",
};

/** The address of the playground for the request of a decision. What it wrote or filtered by is not kept. */
export function trialOf({ method, path, uid }) {
  const group = method === "list" && path.includes("**/");
  const collection = path.replace("**/", "").replace(/\/[^/]*$/, "");
  const cleared = { claims: "", fields: "", where: "", order: "", limit: "", run: "" };
  return { ...cleared, method, path: method === "list" ? collection : path, group: group && "yes", as: uid ?? "" };
}

/** A box for a user, which suggests the project's accounts. */
function userPicker(database, value) {
  const suggestions = h("datalist", { id: "accounts" });
  const input = textInput("As user", { value, list: "accounts", placeholder: "Signed out" });
  input.onfocus = input.oninput = async () => {
    const search = input.value;
    const { users } = await database.users({ search }).catch(() => ({ users: [] }));
    const option = (user) => h("option", { value: user.email ?? user.localId }, user.displayName ?? user.localId);
    if (search === input.value) fill(suggestions, users.map(option));
  };
  return { input, element: [labelled("As user", input), suggestions] };
}

export function playgroundTab({ database, address, bench }) {
  const { params } = address;
  const method = select("Request", METHODS, oneOf(METHODS, params.method));
  const path = textInput("Path", { value: params.path ?? "", required: true });
  const user = userPicker(database, params.as ?? "");
  const claims = textInput("Extra claims", { value: params.claims ?? "", placeholder: '{"role": "editor"}' });
  const fields = h("textarea.mono", { rows: 4, spellcheck: "false", value: params.fields || "{}" });
  const group = checkbox("Every collection with this id", { checked: Boolean(params.group) });
  const [filters, orders] = [
    filterList(database, listIn(params.where || "[]")),
    orderList(listIn(params.order || "[]")),
  ];
  const limit = h("input", { type: "number", min: 1, placeholder: "None", value: params.limit ?? "" });
  const time = h("small.muted", "For the server's time, write ", h("code", '{"__timestamp__": "now"}'), ".");
  const parts = {
    write: [labelled("Fields, as JSON", fields), time],
    list: [group.element, filters.element, orders.element, labelled("Limit", limit)],
  };
  const [details, output] = [h("div.stack.tight"), h("div", { "aria-live": "polite" })];

  method.onchange = () => {
    const isList = method.value === "list";
    path.placeholder = isList ? "posts" : "posts/first";
    fill(details, isList ? parts.list : WITH_FIELDS.includes(method.value) && parts.write).hidden = !details.firstChild;
  };

  function read() {
    const asked = { method: method.value, path: pastedPlace(path.value).path, as: user.input.value.trim() };
    const query = { group: "", where: "", order: "", limit: "" };
    if (asked.method === "list") {
      const scope = group.input.checked && "yes";
      Object.assign(query, { group: scope, where: filters.read(), order: orders.read(), limit: limit.value });
    }
    return { ...asked, ...query, claims: claims.value, fields: WITH_FIELDS.includes(asked.method) ? fields.value : "" };
  }

  function requestOf(asked) {
    const { method, path, as: user, claims, fields } = asked;
    if ((method === "list") !== isCollection(path))
      throw new Error(`"${path}" is not the path of a ${method === "list" ? "collection" : "document"}.`);
    if (claims.trim() && !user) throw new Error("Someone who is signed out has no claims. Give a user.");
    if (method !== "list") return { method, path, user, claims, fields };
    const query = {
      ...structuredQuery({ ...asked, group: Boolean(asked.group) }),
      limit: Number(asked.limit) || undefined,
    };
    return { method, path: parentOf(path), user, claims, query };
  }

  function judgementView(judgement, inForce) {
    const { allowed, rules, decisions, failure, looked_up: lookedUp, token, account } = judgement;
    const reveal = ({ lines, allowed }, options) =>
      bench.show(rules, "These are the rules that this was tried with.", lines, toneOf(allowed), options);
    const verdict = (granted) => (granted ? "Allowed" : "Denied");
    const grounds = () => {
      if (!inForce) return rules === null ? "since there are no rules" : "by the rules in force";
      if (inForce.allowed === allowed) return "with and without your edits";
      return `with your edits, but ${verdict(!allowed).toLowerCase()} now`;
    };
    const document = (path) => h("a.mono", { href: href("data", { path }) }, path);
    if (decisions.length) reveal(decisions[0], { reveal: matchMedia("(min-width: 1100px)").matches });
    return [
      h(
        `p.verdict.${toneOf(allowed)}`,
        icon(allowed ? "check" : "close"),
        h("span", h("strong", verdict(allowed)), ` ${grounds()}`),
      ),
      decisions.map((each) => decisionView(each, () => reveal(each))),
      h(
        "div.decision.stack.tight",
        failure && h("p.notice.warn", `The write would still fail: ${failure}`),
        lookedUp.length > 0 && h("div.row", h("span.muted", "The rules looked up"), lookedUp.map(document)),
        token && ACCOUNTS[account] && h("p.muted", ACCOUNTS[account]),
        token && h("details", h("summary.muted", "The user's token"), snippet(JSON.stringify(token, null, 2))),
      ),
    ];
  }

  function run(options) {
    showResult(output, async () => {
      const asked = read();
      address.change({ ...asked, run: "yes" }, options);
      const [request, rules] = [requestOf(asked), bench.edits()];
      const tries = [{ ...request, rules }, ...(rules === undefined ? [] : [request])];
      return judgementView(...(await Promise.all(tries.map((each) => database.post("try-rules", each)))));
    });
  }

  function onsubmit(event) {
    event.preventDefault();
    run();
  }

  const form = h(
    "form.padded.stack.tight",
    { onsubmit },
    h("div.row", labelled("Request", method), h("div.grow", labelled("Path", path))),
    h("div.pair", user.element, labelled("Extra claims", claims)),
    details,
    h("div.row", h("span.grow.muted", "Nothing is written."), h("button.primary", icon("play"), "Try")),
  );
  method.onchange();
  if (params.run) run({ replace: true });
  return { element: [form, output], submit: () => form.requestSubmit() };
}
