// The list of runs, and which of them are shown. A choice is kept in the address, so it can be shared.

import { COLOURS } from "./catalogue.js";
import { $, count, element, fill, plural, setText } from "./dom.js";
import { STATES, isLive } from "./panels.js";

const NARROW = matchMedia("(max-width: 52rem)");
const FILTER_FROM = 9; // runs

let chosen = new URLSearchParams(location.search).getAll("run"); // ids; the first is in front
let isUsersChoice = chosen.length > 0;
let runs = [];
let onChoice = () => {};
const colours = new Map(); // by id; a run keeps its own while it is shown
const items = new Map(); // by id

$("run-chooser").open = !NARROW.matches;
NARROW.onchange = () => ($("run-chooser").open = !NARROW.matches);
$("run-filter").oninput = render;

export const chosenIds = () => chosen;
export const colourOf = (id) => colours.get(id);
export const whenChosen = (callback) => (onChoice = callback);

export function showRunList(state) {
  const known = new Set(runs.map((run) => run.id));
  runs = state.runs.toSorted((a, b) => b.launched - a.launched);
  chosen = chosen.filter((id) => runs.some((run) => run.id === id)).slice(0, COLOURS.length);
  const newcomer = runs.find((run) => isLive(run) && !known.has(run.id));
  if (!chosen.length) {
    const first = state.overlays ? state.runs : [runs.find(isLive) ?? runs[0]].filter(Boolean);
    chosen = first.slice(0, COLOURS.length).map((run) => run.id);
  } else if (newcomer && !isUsersChoice && !runs.some((run) => chosen.includes(run.id) && isLive(run))) {
    chosen = [newcomer.id];
  }
  $("runs").hidden = state.is_own;
  render();
}

function choose(ids) {
  [chosen, isUsersChoice] = [ids, true];
  history.replaceState(null, "", `?${new URLSearchParams(ids.map((id) => ["run", id]))}`);
  render();
  onChoice();
}

function render() {
  for (const id of colours.keys()) if (!chosen.includes(id)) colours.delete(id);
  for (const id of chosen) {
    if (!colours.has(id)) colours.set(id, COLOURS.find((colour) => ![...colours.values()].includes(colour)));
  }
  setText($("run-count"), plural(runs.length, "run"));
  setText($("run-hint"), runs.length > 1 ? `Tick up to ${COLOURS.length} runs to lay them over each other.` : "");
  const wanted = $("run-filter").value.trim().toLowerCase();
  $("run-filter").hidden = runs.length < FILTER_FROM && !wanted;
  const found = runs.filter((run) => `${run.label} ${run.agent} ${run.env}`.toLowerCase().includes(wanted));
  const listed = found.map(itemOf);
  fill($("run-list"), found.map((run) => run.id), () => listed);
}

function itemOf(run) {
  if (!items.has(run.id)) items.set(run.id, newItem(run.id));
  const { item, box, button, label, subject, state, steps } = items.get(run.id);
  const isChosen = chosen.includes(run.id);
  box.checked = isChosen;
  box.disabled = !isChosen && chosen.length === COLOURS.length;
  box.ariaLabel = `Show ${run.label}`;
  box.style.setProperty("--colour", colours.get(run.id) ?? "");
  button.ariaCurrent = run.id === chosen[0];
  state.dataset.state = run.state;
  setText(label, run.label);
  setText(subject, run.agent && `${run.agent} on ${run.env}`);
  setText(state, STATES[run.state]);
  setText(steps, `${count(run.steps ?? 0)} steps`);
  return item;
}

function newItem(id) {
  const others = () => chosen.filter((each) => each !== id);
  const box = element("input", {
    type: "checkbox",
    onchange: () => choose(box.checked ? [...others(), id] : others().length ? others() : chosen),
  });
  const label = element("b"), subject = element("small", { className: "muted" });
  const state = element("span", { className: "state" }), steps = element("span", { className: "muted" });
  const onclick = () => {
    choose(chosen.includes(id) ? [id, ...others()] : [id]);
    if (NARROW.matches) $("run-chooser").open = false;
  };
  const button = element("button", { onclick }, label, subject, element("small", {}, state, steps));
  return { item: element("li", {}, element("label", {}, box), button), box, button, label, subject, state, steps };
}
