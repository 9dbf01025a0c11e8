// A region or a mask as a card. Names and notes only ever become text nodes.
const WORDS = { yes: "✓ accepted", no: "✕ rejected", skip: "skipped", good: "✓ good", bad: "✕ bad", replace: "use prediction" };

export function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

function outline(rings) {
  const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const drawing = svg("svg");
  drawing.setAttribute("viewBox", "0 0 1 1");
  for (const ring of rings) drawing.appendChild(svg("polygon")).setAttribute("points", ring.join(" "));
  return drawing;
}

function view(tag, paths, rings) {
  const pictures = paths.map((path) => make("img", { src: path.map(encodeURIComponent).join("/"), alt: "" }));
  return make("div", { className: "view" }, ...pictures, rings && outline(rings), tag && make("span", { className: "tag" }, tag));
}

export function drawCard(card, layer, round) {
  const image = ["masks", "image", card.item];
  const views = card.mask
    ? [view("image", [image]), view(`mask: ${round}`, [image, ["masks", round, card.item]]), view("prediction", [image, ["masks", "prediction", card.item]])]
    : [view(card.example && "example", [["close-ups", layer, card.item]], card.rings)];
  const score = card.score != null && make("span", { title: "The model's score" }, card.score.toFixed(2));
  const caption = make("figcaption", {}, make("div", {}, make("b", {}, card.date), score), make("p", { title: card.name }, card.name), make("p", { className: "note" }));
  return make("figure", { className: "card" }, make("div", { className: "views" }, ...views), make("span", { className: "badge" }), caption);
}

export function updateCard(node, card, chosen) {
  node.classList.toggle("chosen", chosen);
  node.dataset.answer = card.answer ?? "";
  Object.assign(node.querySelector(".badge"), { hidden: !card.answer, textContent: WORDS[card.answer] });
  Object.assign(node.querySelector(".note"), { textContent: card.note, title: card.note });
}
