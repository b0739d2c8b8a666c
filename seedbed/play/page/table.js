// Draws whatever table the server sends. The rules, and so the legal moves, are the server's alone.

const COLOURS = {
  R: ["●", "Red"], Y: ["▲", "Yellow"], G: ["■", "Green"], W: ["◇", "White"], B: ["★", "Blue"],
};
const RETRY_MILLISECONDS = 1000;
const byId = (id) => document.getElementById(id);
let socket;

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const colourName = (colour) => COLOURS[colour].join(" ");
const chip = ([colour, rank], tag = "span") =>
  make(tag, { class: `chip ${colour}` }, `${colourName(colour)} ${rank}`);

function seatName(table, seat) {
  if (seat === 0) return "You";
  return table.hands.length > 2 ? `Agent ${seat}` : "Agent";
}

function face(colour, rank, kind = "") {
  return make("div", { class: `face ${colour ?? ""} ${kind}` },
    make("b", {}, `${rank ?? "?"}`), colour ? colourName(colour) : "colour?");
}

function knowledge(card) {
  const told = [card.hinted_colour && COLOURS[card.hinted_colour][1], card.hinted_rank];
  const names = card.colours.map((colour) => COLOURS[colour][1]).join(", ");
  return make("p", { class: "known" },
    make("span", {}, `Told: ${told.filter(Boolean).join(" ") || "nothing"}`),
    make("span", { title: names, "aria-label": `May be ${names}` },
      card.colours.map((colour) => COLOURS[colour][0]).join(" ")),
    make("span", {}, card.ranks.join(" ")));
}

function moveButton(table, move, label, attributes = {}) {
  const button = make("button", { "data-move": move.move, ...attributes }, label);
  button.onclick = () => send({ move: move.move, turn: table.turn });
  return button;
}

function ownCard(table, card, place) {
  const only = (choices) => (choices.length === 1 ? choices[0] : null);
  const buttons = [["play", "Play"], ["discard", "Discard"]].flatMap(([kind, label]) =>
    table.moves.filter((move) => move.kind === kind && move.place === place).map((move) =>
      moveButton(table, move, label, { "aria-label": `${label} card ${place + 1}` })));
  return make("li", { class: "card" }, face(only(card.colours), only(card.ranks), "hidden"),
    knowledge(card), make("div", { class: "moves" }, ...buttons));
}

function partner(table, seat) {
  const cards = table.hands[seat].map((card) =>
    make("li", { class: "card" }, face(...card.face), knowledge(card)));
  const hints = table.moves.filter((move) => move.to === seat).map((move) => (move.colour
    ? moveButton(table, move, colourName(move.colour), { class: move.colour })
    : moveButton(table, move, `Rank ${move.rank}`)));
  return make("section", {},
    make("h2", {}, `${seatName(table, seat)}'s cards, and what it knows of them`),
    make("ul", { class: "row" }, ...cards),
    make("div", { class: "moves" }, ...(hints.length ? ["Hint:", ...hints] : [])));
}

function logLine(table, entry, index) {
  const who = seatName(table, entry.seat);
  let words;
  if (entry.kind === "hint") {
    const places = entry.places.map((place) => place + 1).join(", ");
    const [cards, are] = entry.places.length > 1 ? ["cards", "are"] : ["card", "is"];
    const what = entry.colour ? colourName(entry.colour) : `rank ${entry.rank}`;
    const whom = entry.to === 0 ? "you" : seatName(table, entry.to);
    words = [`${who} told ${whom}: ${cards} ${places} ${are} ${what}.`];
  } else {
    const verb = entry.kind === "play" ? "played" : "discarded";
    const end = entry.fits === false ? ", which does not fit: a life is lost." : ".";
    words = [`${who} ${verb} card ${entry.place + 1}, `, chip(entry.face), end];
  }
  const isFresh = entry.seat !== 0 && index > table.log.length - table.hands.length;
  return make("li", isFresh ? { class: "fresh" } : {}, ...words);
}

function draw(table, error) {
  const counts = {
    Score: `${table.score} of ${5 * Object.keys(table.fireworks).length}`,
    Hints: `${table.hints} of ${table.limits.hints}`,
    Lives: `${table.lives} of ${table.limits.lives}`,
    Deck: `${table.deck}`,
  };
  byId("counts").replaceChildren(...Object.entries(counts).map(([name, value]) =>
    make("div", {}, make("dt", {}, name), make("dd", { id: name.toLowerCase() }, value))));
  byId("fireworks").replaceChildren(...Object.entries(table.fireworks).map(([colour, rank]) =>
    make("li", { class: "card" }, face(colour, rank))));
  byId("partners").replaceChildren(...table.hands.slice(1).map((_, index) => partner(table, index + 1)));
  byId("own").replaceChildren(...table.hands[0].map((card, place) => ownCard(table, card, place)));
  const discards = [...table.discards].sort().map((card) => chip(card, "li"));
  byId("discards").replaceChildren(...(discards.length ? discards : [make("li", {}, "None yet.")]));
  byId("log").replaceChildren(...table.log.map((entry, index) => logLine(table, entry, index)).reverse());
  const ending = table.lives ? "Game over." : "Game over: the last life is lost.";
  byId("status").textContent = error ?? (table.over ? `${ending} Score ${table.score}.` : "Your turn.");
  byId("new").disabled = false;
  document.body.dataset.turn = table.turn;
}

function freeze(status) {
  for (const button of document.querySelectorAll("button")) button.disabled = true;
  byId("status").textContent = status;
}

function send(order) {
  freeze("Waiting…");
  socket.send(JSON.stringify(order));
}

function connect() {
  // Each tab has its own sessionStorage, which outlives a reload.
  socket = new WebSocket(`ws://${location.host}/socket?game=${sessionStorage.game ?? ""}`);
  socket.onmessage = ({ data }) => {
    const { game, table, error } = JSON.parse(data);
    sessionStorage.game = game;
    draw(table, error);
  };
  socket.onclose = () => {
    freeze("The server is not answering. Trying again…");
    setTimeout(connect, RETRY_MILLISECONDS);
  };
}

byId("new").onclick = () => send({ new: true });
connect();
