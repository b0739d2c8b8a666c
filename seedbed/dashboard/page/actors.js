// The table of actors. It opens with the slowest for each lane, since actors differ in size.

import { $, element, figure, fill, plural, setText } from "./dom.js";

const COLUMNS = ["Host", "Actor", "Lanes", "Steps/s", "Steps/s a lane"];
const PACE = 4, FIRST_ROWS = 10, MORE_ROWS = 100;
const SLOW_SHARE = 0.5; // of the median pace

let actors = null, state = "", column = PACE, direction = 1, most = FIRST_ROWS;

const headings = COLUMNS.map((name, index) => {
  const onclick = () => {
    [column, direction] = [index, index === column ? -direction : 1];
    render();
  };
  return element("th", { scope: "col" }, element("button", { onclick }, name));
});
$("actors").tHead.rows[0].append(...headings);
$("actor-filter").oninput = render;
$("more-actors").onclick = () => {
  most += MORE_ROWS;
  render();
};

export function showActors(latest, runState) {
  [actors, state] = [latest, runState];
  render();
}

function render() {
  // An actor's id begins with its host, which has a column of its own.
  const rows = (actors ?? []).map(([id, host, lanes, rate]) =>
    [host, id.startsWith(`${host}-`) ? id.slice(host.length + 1) : id, lanes, rate, rate / lanes]);
  const median = rows.map((row) => row[PACE]).sort((a, b) => a - b)[rows.length >> 1];
  const isSlow = (row) => row[PACE] < SLOW_SHARE * median;
  setText($("actor-note"), noteOn(rows, rows.filter(isSlow).length));
  $("actors").hidden = $("actor-filter").hidden = !rows.length;
  headings.forEach((heading, index) => {
    heading.ariaSort = index === column ? (direction > 0 ? "ascending" : "descending") : null;
  });
  const wanted = $("actor-filter").value.trim().toLowerCase();
  const found = rows.filter(([host, id]) => `${host}-${id}`.toLowerCase().includes(wanted));
  found.sort((a, b) => direction * ((a[column] > b[column]) - (a[column] < b[column])));
  const cells = found.slice(0, most).map((row) => [isSlow(row), ...row.slice(0, 2), ...row.slice(2).map(figure)]);
  fill($("actors").tBodies[0], cells, () => cells.map(([slow, ...texts]) =>
    element("tr", { className: slow ? "slow" : "" }, ...texts.map((text) => element("td", {}, text)))));
  $("more-actors").hidden = found.length <= most;
  setText($("more-actors"), `Show more of the other ${figure(Math.max(found.length - most, 0))}`);
}

function noteOn(rows, slow) {
  if (!actors) return "This run has not recorded its actors.";
  if (!rows.length) return "No actor is connected.";
  const all = `${plural(rows.length, "actor")} on ${plural(new Set(rows.map(([host]) => host)).size, "host")}`;
  const when = ["running", "stalled", "starting"].includes(state) ? "" : ", when last heard from";
  return `${all}${when}.${slow ? ` ${figure(slow)} at under half the median pace.` : ""}`;
}
