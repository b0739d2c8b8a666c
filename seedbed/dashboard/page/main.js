// Asks the server how the runs stand, again and again, and shows each answer.

import { showActors } from "./actors.js";
import { showCharts } from "./charts.js";
import { $, setProse, setText } from "./dom.js";
import { showComparison, showRun } from "./panels.js";
import { chosenIds, colourOf, showRunList, whenChosen } from "./run_list.js";

const TICK_MS = 1000, PATIENCE_TICKS = 4;
const FIRST_PATIENCE_TICKS = 60; // the first reading of a large folder takes a while

let state = null, heardAt = null, asking = null;

whenChosen(() => asking.abort("choice"));

// The server holds each answer back for a beat. So no timer is needed, which a hidden tab would slow.
async function follow() {
  for (let waits = false; ; ) {
    const ids = chosenIds();
    const query = new URLSearchParams([...ids.map((id) => ["run", id]), ...(waits ? [["wait", 1]] : [])]);
    const request = (asking = new AbortController());
    // Counted in ticks, so that a page which was itself held up does not blame the server.
    let ticks = waits ? PATIENCE_TICKS : FIRST_PATIENCE_TICKS;
    const timer = setInterval(() => --ticks || request.abort(), TICK_MS);
    try {
      state = await (await fetch(`dashboard/state?${query}`, { signal: request.signal })).json();
    } catch {
      waits = false;
      if (request.signal.reason === "choice") continue;
      showLost();
      await new Promise((resolve) => setTimeout(resolve, TICK_MS));
      continue;
    } finally {
      clearInterval(timer);
    }
    heardAt = new Date();
    $("lost").hidden = true;
    showRunList(state);
    waits = chosenIds().join() === ids.join();
    if (waits) show();
  }
}

function shownRuns() {
  return chosenIds().filter((id) => id in state.shown).map((id) => (
    { ...state.runs.find((run) => run.id === id), ...state.shown[id], colour: colourOf(id) }));
}

function show() {
  const runs = shownRuns();
  $("run").hidden = !runs.length;
  $("empty").hidden = runs.length > 0;
  if (!runs.length) {
    setProse($("empty"), `There is no run in ${state.place} yet. One appears here at its first step: try \`seedbed train ppo CartPole-v1\`.`);
    return;
  }
  showRun(runs[0], state.actors);
  showComparison(runs, state.differences);
  showActors(state.actors, runs[0].state);
  showCharts(runs);
}

function showLost() {
  const [run] = state ? shownRuns() : [];
  const hasEnded = ["ended", "failed"].includes(run?.state);
  const since = heardAt ? ` This is how things stood at ${heardAt.toLocaleTimeString()}.` : "";
  $("lost").hidden = hasEnded && state.is_own;
  setText($("lost"), `${state?.is_own ? "The run" : "The dashboard's server"} cannot be reached.${since} The page keeps trying.`);
  if (run && hasEnded && state.is_own) {
    showRun({ ...run, sentence: `${run.sentence} For more, open its folder with \`seedbed dashboard\`.` }, state.actors);
  } else if (run && !hasEnded) {
    showRun({ ...run, state: "unreachable", sentence: "" }, state.actors);
  }
}

follow();
