// Names and ids are users' text, so they reach the page only as text nodes.
const SHOWN = 12;
const $ = (id) => document.getElementById(id);
let key = "";
let about = null;
let picked = [];
let ranks = new Map();

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

async function ask(path, body, signal) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  if (body) headers["Content-Type"] = "application/json";
  const method = body ? "POST" : "GET";
  const response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

function report(message) {
  $("problem").textContent = message;
  $("problem").hidden = !message;
}

// A newer call cancels the one before, so that a slow answer never overwrites a later one.
function latest(work) {
  let running = null;
  return async () => {
    running?.abort();
    const { signal } = (running = new AbortController());
    try {
      await work(signal);
      report("");
    } catch (error) {
      if (!signal.aborted) report(error.message);
    }
  };
}

const label = (entry) => entry.name || entry.item;

function addButton(entry) {
  const id = entry.name ? [element("span", "id", entry.item)] : [];
  const button = element("button", "item", element("span", "name", label(entry)), ...id);
  button.setAttribute("aria-label", `Add ${label(entry)}`);
  button.onclick = () => {
    picked.push(entry);
    refresh();
  };
  return button;
}

// Keyboard focus stays at the same place in a list that is drawn again.
function fill(list, children, otherwise) {
  const place = [...list.querySelectorAll("button")].indexOf(document.activeElement);
  list.replaceChildren(...children);
  const buttons = list.querySelectorAll("button");
  if (place >= 0) (buttons[Math.min(place, buttons.length - 1)] ?? otherwise).focus();
}

const search = latest(async (signal) => {
  const query = $("query").value;
  const { items } = await ask(`items?${new URLSearchParams({ q: query, k: 15 })}`, null, signal);
  $("found-note").textContent = !query.trim() ? "Popular items" : items.length ? "" : "Nothing matches.";
  fill($("found"), items.map((entry) => element("li", "", addButton(entry))), $("query"));
});

function drawHistory() {
  const chips = picked.map((entry, at) => {
    const button = element("button", "", label(entry));
    button.setAttribute("aria-label", `Remove ${label(entry)}`);
    button.onclick = () => {
      picked.splice(at, 1);
      refresh();
    };
    return element("li", "", button);
  });
  fill($("history"), chips, $("query"));
  $("history-note").hidden = picked.length > 0;
}

function drawList(items) {
  const rows = items.map((entry, at) => {
    const rise = ranks.get(entry.item) - at;
    const move = !ranks.size || rise === 0 ? "" : rise > 0 ? `▲ ${rise}` : rise < 0 ? `▼ ${-rise}` : "new";
    const why = element("p", "why", element("span", "channel", entry.channel));
    if (entry.new) why.append(element("span", "channel", "new item"));
    return element("li", "", addButton(entry), element("span", rise < 0 ? "move down" : "move", move), why);
  });
  ranks = new Map(items.map((entry, at) => [entry.item, at]));
  fill($("list"), rows, $("list-title"));
  return rows.map((row) => row.lastChild);
}

function drawInterests(interests) {
  const columns = interests.map(({ share, items }, at) => {
    const title = element("h3", "", `Interest ${at + 1} · ${Math.round(100 * share)}%`);
    const bar = Object.assign(element("progress", ""), { value: share, ariaHidden: "true" });
    const entries = items.map((entry) => element("li", "", addButton(entry)));
    return element("div", "", title, bar, element("ul", "", ...entries));
  });
  fill($("interests"), columns, $("list-title"));
  $("interests-card").hidden = !interests.length;
}

const refresh = latest(async (signal) => {
  drawHistory();
  const user = $("user").value.trim() || null;
  // Without `seen`, the picked items are never offered back, and a user's own follow the learned rule.
  const seen = $("keep").checked ? "keep" : undefined;
  const whose = { items: picked.map((entry) => entry.item), user, seen };
  const { items, fallback } = await ask("recommend", { ...whose, k: SHOWN }, signal);
  const empty = user || picked.length ? "The model knows nothing of this history" : "With no history";
  $("list-note").textContent = fallback ? `${empty}: the popular items.` : "Pick one to add it to the history.";
  const places = drawList(items);
  if (about.interests) drawInterests((await ask("interests", whose, signal)).interests);
  for (const [at, { item, channel }] of items.entries()) {
    if (channel === "fallback") continue;
    const { reasons } = await ask("explain", { ...whose, item, k: 2 }, signal);
    const causes = reasons.filter((reason) => reason.effect > 0);
    if (causes[0]?.item === item) places[at].append("already in the history");
    else if (causes.length) places[at].append(`because of ${causes.map(label).join(" and ")}`);
  }
});

async function start() {
  try {
    about = await ask("model");
  } catch (error) {
    $("unlock").hidden = error.status !== 401;
    report(error.status !== 401 ? error.message : key && "That is not the key.");
    $("key").focus();
    return;
  }
  const blend = about.channels.join(" + ");
  const name = blend === about.model ? blend : `${about.model}: ${blend}`;
  $("about").textContent = `${name} · ${about.items.toLocaleString()} items`;
  $("user").hidden = !about.users;
  $("unlock").hidden = true;
  document.querySelector("main").hidden = false;
  $("query").focus();
  await Promise.all([search(), refresh()]);
}

$("unlock").onsubmit = (event) => {
  event.preventDefault();
  key = $("key").value.trim();
  start();
};
$("search").onsubmit = async (event) => {
  event.preventDefault();
  await search();
  $("found").querySelector("button")?.click();
};
$("query").oninput = search;
$("user").onchange = $("keep").onchange = refresh;
$("clear").onclick = () => {
  picked = [];
  $("user").value = "";
  refresh();
};
start();
