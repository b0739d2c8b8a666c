// Draws whatever table the server sends. The rules, and so the legal moves, are the server's alone.

const COLOURS = {
  R: ["●", "Red"], Y: ["▲", "Yellow"], G: ["■", "Green"], W: ["◇", "White"], B: ["★", "Blue"],
};
const RANKS = [1, 2, 3, 4, 5];
const REPLACED = {
  lost: "The server no longer has your game, as happens when it restarts. This is a new one.",
  in_use: "That game is open in another tab, so this tab has a new one.",
};
const RETRY_MILLISECONDS = 1000;
const SETTLE_MILLISECONDS = 500; // the usual limit on the gap within a double click
const byId = (id) => document.getElementById(id);
let socket, settleTimer, isMidGame;

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const colourName = (colour) => make("span", {},
  make("span", { "aria-hidden": true }, `${COLOURS[colour][0]} `), COLOURS[colour][1]);
const chip = ([colour, rank], tag = "span") =>
  make(tag, { class: `chip ${colour}` }, colourName(colour), ` ${rank}`);

function seatName(table, seat) {
  if (seat === 0) return "You";
  return table.hands.length > 2 ? `Agent ${seat}` : "Agent";
}

function face(colour, rank, kind = "") {
  return make("div", { class: `face ${colour ?? ""} ${kind}` },
    make("b", {}, `${rank ?? "?"}`), colour ? colourName(colour) : "colour?");
}

function knowledge(card) {
  const [shape, name] = COLOURS[card.hinted_colour] ?? [];
  const told = (colour) => [colour, card.hinted_rank].filter(Boolean).join(" ");
  const names = card.colours.map((colour) => COLOURS[colour][1]).join(", ");
  const title = `Told: ${told(name) || "nothing"}. May be ${names}; rank ${card.ranks.join(", ")}.`;
  return make("p", { class: "known", role: "img", title },
    make("span", {}, told(shape) ? `Told ${told(shape)}` : "No hint"),
    make("span", {}, card.colours.map((colour) => COLOURS[colour][0]).join(" ")),
    make("span", {}, card.ranks.join(" ")));
}

function handCard(card, place, shown, ...buttons) {
  return make("li", {}, make("p", { class: "place" }, `Card ${place + 1}`), shown, knowledge(card),
    make("div", { class: "moves" }, ...buttons));
}

// A move that is not legal keeps its button, disabled, so that no other slides into its place.
function moveButton(table, wanted, label, attributes) {
  const move = table.moves.find((each) =>
    Object.entries(wanted).every(([key, value]) => each[key] === value));
  const state = move ? { "data-move": move.move } : { disabled: "" };
  const id = Object.values(wanted).join("-");
  const button = make("button", { id, ...state, ...attributes }, label);
  button.onclick = () => send({ move: move.move, turn: table.turn });
  return button;
}

function ownCard(table, card, place) {
  const only = (choices) => (choices.length === 1 ? choices[0] : null);
  const buttons = [["play", "Play"], ["discard", "Discard"]].map(([kind, label]) =>
    moveButton(table, { kind, place }, label, { "aria-label": `${label} card ${place + 1}` }));
  return handCard(card, place, face(only(card.colours), only(card.ranks), "hidden"), ...buttons);
}

function partner(table, seat) {
  const name = seatName(table, seat);
  const cards = table.hands[seat].map((card, place) => handCard(card, place, face(...card.face)));
  const hint = (about, label, words, attributes) => moveButton(table,
    { kind: "hint", to: seat, ...about }, label,
    { "aria-label": `Hint ${words} to ${name}`, ...attributes });
  const colours = Object.keys(table.fireworks).map((colour) =>
    hint({ colour }, colourName(colour), COLOURS[colour][1], { class: colour }));
  const ranks = RANKS.map((rank) => hint({ rank }, `Rank ${rank}`, `rank ${rank}`));
  return make("section", { id: `seat-${seat}`, tabindex: -1, "aria-label": `${name}'s cards` },
    make("h2", {}, `${name}'s cards, and what it knows of them`),
    make("ul", { class: "hand" }, ...cards),
    make("div", { class: "hints" }, ...colours), make("div", { class: "hints" }, ...ranks));
}

function sentence(table, entry) {
  const who = seatName(table, entry.seat);
  if (entry.kind === "hint") {
    const places = entry.places.map((place) => place + 1).join(", ");
    const [cards, are] = entry.places.length > 1 ? ["cards", "are"] : ["card", "is"];
    const what = entry.colour ? colourName(entry.colour) : `rank ${entry.rank}`;
    const whom = entry.to === 0 ? "you" : seatName(table, entry.to);
    return [`${who} told ${whom}: ${cards} ${places} ${are} `, what, "."];
  }
  const verb = entry.kind === "play" ? "played" : "discarded";
  const end = entry.fits === false ? ", which does not fit: a life is lost." : ".";
  return [`${who} ${verb} card ${entry.place + 1}, `, chip(entry.face), end];
}

function statusOf(table) {
  if (!table.over) return table.deck ? "Your turn." : "Last round: this is your last turn.";
  let why = "the last round is played";
  if (Object.values(table.fireworks).every((rank) => rank === 5)) why = "every firework is built";
  if (!table.lives) why = "the last life is lost";
  return `Game over: ${why}. Score ${table.score}.`;
}

// Screen readers speak #status and #news whenever they change.
function announce(id, words, isUrgent) {
  byId(id).replaceChildren(...words);
  byId(id).classList.toggle("urgent", isUrgent);
}

function draw(table, warning) {
  const counts = {
    Score: `${table.score} of ${5 * Object.keys(table.fireworks).length}`,
    Hints: `${table.hints} of ${table.limits.hints}`,
    Lives: `${table.lives} of ${table.limits.lives}`,
    Deck: `${table.deck}`,
  };
  byId("counts").replaceChildren(...Object.entries(counts).map(([name, value]) =>
    make("div", {}, make("dt", {}, name), make("dd", { id: name.toLowerCase() }, value))));
  byId("fireworks").replaceChildren(...Object.entries(table.fireworks).map(([colour, rank]) =>
    make("li", {}, face(colour, rank))));
  byId("partners").replaceChildren(...table.hands.slice(1).map((_, index) => partner(table, index + 1)));
  byId("own").replaceChildren(...table.hands[0].map((card, place) => ownCard(table, card, place)));
  const discards = [...table.discards].sort().map((card) => chip(card, "li"));
  byId("discards").replaceChildren(...(discards.length ? discards : [make("li", {}, "None yet.")]));
  const ownLast = table.log.findLastIndex((entry) => entry.seat === 0);
  byId("log").replaceChildren(...table.log.map((entry, index) =>
    make("li", index > ownLast ? { class: "fresh" } : {}, ...sentence(table, entry))).reverse());
  const news = table.log.slice(ownLast).flatMap((entry) => [...sentence(table, entry), " "]);
  announce("news", warning ? [warning] : news, Boolean(warning));
  announce("status", [statusOf(table)], table.over || !table.deck);
  byId("new").disabled = false;
  document.body.dataset.turn = table.turn;
}

// Drawing replaces the buttons. Focus returns to the same one, or to its hand if it is disabled.
function keepingFocus(redraw) {
  const focused = document.activeElement;
  const hand = focused.closest("section[id]");
  redraw();
  if (!hand) return;
  const same = byId(focused.id);
  (same && !same.disabled ? same : byId(hand.id)).focus({ preventScroll: true });
}

// Unlike `disabled`, `aria-disabled` leaves the focus where it is.
function setLocked(isLocked) {
  clearTimeout(settleTimer);
  for (const button of document.querySelectorAll("header button, main button")) {
    button.ariaDisabled = isLocked ? "true" : null;
  }
}

// The page changes sooner than a second tap lands, which would then be a move on an unseen table.
function settle() {
  setLocked(true);
  settleTimer = setTimeout(setLocked, SETTLE_MILLISECONDS, false);
}

function send(order) {
  setLocked(true);
  announce("status", ["Waiting…"], false);
  socket.send(JSON.stringify(order));
}

function show(table, warning) {
  keepingFocus(() => draw(table, warning));
  if (table.over) byId("new").focus();
  isMidGame = table.turn > 0 && !table.over;
  settle();
}

function connect() {
  // Each tab has its own sessionStorage, which outlives a reload.
  socket = new WebSocket(`ws://${location.host}/socket?game=${sessionStorage.game ?? ""}`);
  socket.onmessage = ({ data }) => {
    const { game, table, error, replaced } = JSON.parse(data);
    show(table, game === sessionStorage.game ? error : REPLACED[replaced]);
    sessionStorage.game = game;
  };
  socket.onclose = () => {
    const words = "The server is not answering. Trying again…";
    if (byId("status").textContent !== words) announce("status", [words], true);
    byId("confirm").close();
    setLocked(true);
    setTimeout(connect, RETRY_MILLISECONDS);
  };
}

// One gesture is one order: no button takes the rest of a double click, or the repeats of a held key.
addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button && (button.ariaDisabled || event.detail > 1)) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });
addEventListener("keydown", (event) => {
  if (event.repeat && ["Enter", " "].includes(event.key) && event.target.matches("button")) {
    event.preventDefault();
  }
});

byId("new").onclick = () => (isMidGame ? byId("confirm").showModal() : send({ new: true }));
// The second half of a double click on New game would take the focus from "Keep playing".
byId("confirm").onmousedown = (event) => event.preventDefault();
byId("keep").onclick = settle;
byId("give-up").onclick = () => send({ new: true });
connect();
