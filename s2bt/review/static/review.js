// The page's state, its requests and its keys.
import { drawCard, make, updateCard } from "./cards.js";
import { Atlas } from "./map.js";

const $ = (id) => document.getElementById(id);
const REGION_ANSWERS = [["yes", "Accept", "a"], ["no", "Reject", "x"], ["skip", "Skip", "s"]];
const MASK_ANSWERS = [["good", "Good", "g"], ["bad", "Bad", "b"], ["replace", "Use prediction", "p"]];
const QUEUES = ["unsure", "mats", "masks"];
const HINTS = {
  like: ["Judge what is in each outline. Answers steer the next hits. L: more like this one.", "Click a mat on the map, or hold Shift and drag a rectangle, to see what looks like it."],
  unsure: ["These would teach the model most. Skip any that you cannot tell.", "Every region has an answer, or is with someone else."],
  mats: ["Mats from detect, largest first. Reject the false ones, and the classifier learns to.", "No mats are left, apart from any that someone else has."],
  masks: ["Is the mask good or bad, or is the prediction better?", "No masks are left, apart from any that someone else has. Run train-segmenter again to use the answers."],
  labels: ["The latest labels. A new answer replaces the old.", "There are no labels yet."],
};

// Each page is its own reviewer, even a duplicated tab.
const client = crypto.getRandomValues(new Uint32Array(3)).join("-");
const state = { tab: "like", cards: [], chosen: 0, example: null, progress: {}, labels: new Map() };
let atlas = null, line = Promise.resolve(), fading = 0, failures = 0;

const pressed = (id) => $(id).getAttribute("aria-pressed") === "true";
const layer = () => (pressed("false") ? "false" : "true");
const answers = () => (state.tab === "masks" ? MASK_ANSWERS : REGION_ANSWERS);

function say(text, error = false) {
  clearTimeout(fading);
  Object.assign($("message"), { textContent: text, hidden: !text, className: error ? "error" : "" });
  fading = setTimeout(() => ($("message").hidden = true), 15000);
}

async function ask(action, fields = {}) {
  const request = { method: "POST", keepalive: true, headers: { "Content-Type": "application/json" }, body: JSON.stringify({ client, ...fields }) };
  const response = await fetch(`api/${action}`, request).catch(() => {
    throw new Error("The app does not answer, so that was not saved. Start s2bt review again.");
  });
  const reply = await response.json().catch(() => ({ error: `The app failed (${response.status}). See its terminal.` }));
  if (!response.ok) throw new Error(reply.error);
  state.progress = reply.progress;
  return reply;
}

// Actions run one after another, so that quick keys land on the cards that they were meant for.
// When one fails, those waiting behind it are dropped, since their cards never came.
function act(action) {
  const before = failures;
  line = line.then(async () => {
    document.body.dataset.busy = true;
    if (failures === before) await action();
  }).catch((error) => {
    failures += 1;
    say(error.message, true);
  }).then(() => {
    refresh();
    $("cards").ariaBusy = document.body.dataset.busy = false;
  });
}

function refresh() {
  const { yes, no, fit, mats_left, masks_left } = state.progress, held = fit?.held_out, chosen = state.cards[state.chosen];
  const percent = (share) => Math.round(100 * share);
  $("tally").textContent = `${yes} accepted · ${no} rejected`;
  $("accuracy").textContent = !fit ? "" : held
    ? `${percent(held.accuracy)}% on held-out ${held.by} (${held.accuracy_interval.map(percent).join("–")}%, ${held.count} labels)`
    : "Fitted; too few labels to hold any out";
  $("accuracy").className = fit?.stale ? "stale" : "";
  $("refit").disabled = $("save-classifier").disabled = !(yes && no);
  $("save-labels").disabled = !(yes || no);
  $("scores").disabled = !fit;
  $("hint").textContent = HINTS[state.tab][state.cards.length ? 0 : 1];
  $("round").hidden = $("legend").hidden = state.tab !== "masks";
  for (const tab of document.querySelectorAll("[data-tab]")) {
    tab.ariaSelected = tab.dataset.tab === state.tab;
    tab.querySelector("small")?.replaceChildren((tab.dataset.tab === "mats" ? mats_left : masks_left) ?? "");
  }
  state.cards.forEach((card, at) => updateCard($("cards").children[at], card, card === chosen));
  const mapped = atlas && state.tab !== "masks";
  if ($("place").hidden === Boolean(mapped)) {
    $("place").hidden = !mapped;
    atlas?.map.invalidateSize();
  }
  if (mapped) {
    atlas.drawing = pressed("draw");
    atlas.show($("date").value, layer(), pressed("scores") ? fit?.number : null);
    atlas.mark([...state.labels.values(), ...state.cards], chosen);
  }
}

function choose(at) {
  const card = state.cards[(state.chosen = Math.max(0, Math.min(at, state.cards.length - 1)))];
  $("note").value = card?.note ?? "";
  $("cards").children[state.chosen]?.scrollIntoView({ block: "nearest" });
  if (card?.outline) {
    $("date").value = card.date;
    atlas.reveal(card);
  }
}

function deal(tab, cards, at = 0) {
  Object.assign(state, { tab, cards });
  $("cards").className = tab;
  $("cards").replaceChildren(...cards.map((card, position) => Object.assign(drawCard(card, layer(), $("round").value), {
    onclick: () => act(() => choose(position)),
    ondblclick: () => act(lookAlikes),
  })));
  $("answers").replaceChildren(...answers().map(([answer, word, key]) =>
    make("button", { id: answer, onclick: () => act(() => judge(answer)) }, `${word} `, make("kbd", {}, key.toUpperCase()))));
  choose(at);
}

async function query(action, fields) {
  $("cards").ariaBusy = true;
  const { cards } = await ask(action, fields);
  if (QUEUES.includes(state.tab)) await ask("leave");
  cards[0].example = true;
  state.example = cards[0].item;
  deal("like", cards, cards[0].answer ? 1 : 0);
  say("");
}

async function open(tab) {
  if (tab === "like" && state.example) return query("like", { item: state.example });
  $("cards").ariaBusy = true;
  if (tab !== state.tab) await ask("leave");
  deal(tab, tab === "like" ? [] : (await ask("queue", { name: tab })).cards);
}

function lookAlikes() {
  const card = state.cards[state.chosen];
  return card && !card.mask && query("like", { item: card.item });
}

async function judge(answer) {
  const card = state.cards[state.chosen], note = $("note").value;
  if (!card) return;
  await ask("answer", { item: card.item, answer, note, round: card.mask ? $("round").value : "" });
  state.labels.set(card.item, Object.assign(card, { answer, note }));
  const open_ = state.cards.map((each, at) => (each.answer ? -1 : at)).filter((at) => at >= 0);
  if (open_.length || state.tab === "labels") choose(open_.find((at) => at > state.chosen) ?? open_[0] ?? state.chosen + 1);
  else await open(state.tab);
}

async function undo() {
  const [card] = (await ask("undo")).cards;
  if (!card) return;
  if (card.answer) state.labels.set(card.item, card);
  else state.labels.delete(card.item);
  const at = state.cards.findIndex((each) => each.item === card.item);
  if (at >= 0) deal(state.tab, state.cards.with(at, { ...state.cards[at], ...card }), at);
  else if (Boolean(card.mask) === (state.tab === "masks")) deal(state.tab, [card, ...state.cards]);
  else await open(card.mask ? "masks" : "labels");
}

async function refit() {
  const shown = state.cards.filter((card) => !card.mask).slice(0, 90);
  const { cards } = await ask("refit", { items: shown.map((card) => card.item).join(" ") });
  cards.forEach(({ score }, at) => (shown[at].score = score));
  deal(state.tab, state.cards, state.chosen);
}

async function save(what) {
  const { saved } = await ask(`save_${what}`);
  const use = what === "labels" ? "data_prep.rois reads regions.csv, and s2bt train images.csv." : "Give it as --model to classify, detect or export.";
  say(`Saved ${saved.join(" and ")}\n${use}`);
}

function toggle(id) {
  $(id).setAttribute("aria-pressed", !pressed(id));
  if (id === "false") deal(state.tab, state.cards, state.chosen);
}

function stepDate(by) {
  $("date").selectedIndex = Math.max(0, Math.min($("date").selectedIndex + by, $("date").length - 1));
}

const BUTTONS = {
  undo, refit, more: () => open(state.tab), "save-labels": () => save("labels"), "save-classifier": () => save("classifier"),
  earlier: () => stepDate(-1), later: () => stepDate(1), false: () => toggle("false"), scores: () => toggle("scores"), draw: () => toggle("draw"),
};
const KEYS = { u: "undo", r: "refit", m: "more", "[": "earlier", "]": "later", f: "false", o: "scores", d: "draw" };

function onKey(event) {
  const key = event.key.toLowerCase();
  if (event.target === $("note")) {
    if (key === "enter" && state.cards[state.chosen]?.answer) act(() => judge(state.cards[state.chosen].answer));
    if (key === "enter" || key === "escape") $("note").blur();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return void (key === "z" && act(undo));
  const across = getComputedStyle($("cards")).gridTemplateColumns.split(" ").length;
  const move = { arrowleft: -1, arrowright: 1, arrowup: -across, arrowdown: across }[key];
  const answer = answers().find((each) => each[2] === key);
  if (move) act(() => choose(state.chosen + move));
  else if (answer) event.repeat || act(() => judge(answer[0]));
  else if (key === "l") act(lookAlikes);
  else if (key === "t") $("note").focus();
  else if (KEYS[key]) $(KEYS[key]).disabled || act(BUTTONS[KEYS[key]]);
  else return;
  event.preventDefault();
}

// Keeps this page's items from others. If it slept and they went to someone else, it takes new ones.
async function renew() {
  const { held } = await ask("renew");
  if (QUEUES.includes(state.tab) && state.cards.length && !held.length) await open(state.tab);
}

act(async () => {
  const { regions, masks } = await ask("describe");
  const tabs = { like: regions, unsure: regions, labels: regions, mats: regions?.mats, masks };
  for (const tab of document.querySelectorAll("[data-tab]")) Object.assign(tab, { hidden: !tabs[tab.dataset.tab], onclick: () => act(() => open(tab.dataset.tab)) });
  for (const node of document.querySelectorAll(".for-regions")) node.hidden = !regions;
  for (const [id, action] of Object.entries(BUTTONS)) $(id).onclick = () => act(action);
  // Leaves and green water are alike in true colour.
  Object.assign($("false"), { disabled: !regions?.infrared, ariaPressed: Boolean(regions?.infrared && regions.dates.length) });
  if (regions?.dates.length) {
    $("date").append(...regions.dates.map(([date]) => make("option", { value: date, selected: true }, date || "undated")));
    $("date").onchange = () => act(() => $("date").blur());
    atlas = new Atlas(regions.dates, (at) => act(() => query("pick", { at, date: $("date").value })));
    for (const card of (await ask("queue", { name: "labels" })).cards) state.labels.set(card.item, card);
  }
  if (masks) {
    $("round").append(...masks.rounds.map((name) => make("option", { value: name, selected: true }, `Round: ${name}`)));
    $("round").onchange = () => act(() => ($("round").blur(), deal(state.tab, state.cards, state.chosen)));
    masks.classes.forEach((name, n) => {
      $("legend").appendChild(make("i")).style.background = `#${masks.colours[n]}`;
      $("legend").append(name);
    });
  }
  document.addEventListener("keydown", onKey);
  addEventListener("pagehide", () => ask("leave"));
  setInterval(() => act(renew), 30000);
  await open(masks ? "masks" : regions.mats ? "mats" : atlas ? "like" : "unsure");
});
