"use strict";
// Bin 2i + 1 holds the values equal to point i, and bin 2i those just below it. Text is only ever set as text.
const byId = (id) => document.getElementById(id);
const rules = JSON.parse(byId("data").textContent);
const TESTS = { min: (a, b) => a >= b, above: (a, b) => a > b, max: (a, b) => a <= b, below: (a, b) => a < b };
const counted = (count) => `${count.toLocaleString("en")} document${count === 1 ? "" : "s"}`;
const EXAMPLES = 3;
let name, rule, cuts;

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;
const place = (point) => (point + 1) / (rule.histogram.points.length + 1);

function choose() {
  const chosen = Number(byId("choice").value);
  [name, rule] = rules[chosen];
  document.querySelectorAll(".own").forEach((part, index) => (part.hidden = index !== chosen));
  byId("threshold").hidden = !rule.histogram;
  if (!rule.histogram) return;
  const { points } = rule.histogram;
  const sides = Object.keys(TESTS).filter((side) => side in rule.bounds);
  cuts = sides.map((side) => {
    const slider = element("input", { type: "range", min: 0, max: points.length - 1, oninput: draw });
    slider.value = points.indexOf(rule.bounds[side]);
    return { side, slider, label: element("span") };
  });
  byId("sliders").replaceChildren(...cuts.map(({ slider, label }) => element("label", {}, label, slider)));
  const stride = Math.ceil(points.length / 6);
  const ticks = points.map((point, index) => element("span", { style: `left: ${100 * place(index)}%; translate: -50%` }, point));
  byId("axis").replaceChildren(...ticks.filter((_, index) => index % stride === 0));
  draw();
}

function draw() {
  const { points, documents, or_zero: keepsZero, drop_share: share } = rule.histogram;
  const at = (cut) => Number(cut.slider.value);
  const isRemoved = (bin) =>
    !cuts.every((cut) => TESTS[cut.side](bin, 2 * at(cut) + 1)) && !(keepsZero && points[(bin - 1) / 2] === 0);
  const removed = (key) => Math.round(share * rule.histogram[key].reduce((sum, n, bin) => sum + n * isRemoved(bin), 0));

  // A point's own values go into the bar on the side that they share a fate with.
  const shift = ["max", "above"].includes(cuts[0]?.side) ? 0 : 1;
  const bars = Array.from({ length: points.length + 1 }, () => ({ all: 0, gone: 0 }));
  documents.forEach((count, bin) => {
    const bar = bars[Math.floor((bin + shift) / 2)];
    bar.all += count;
    bar.gone += count * isRemoved(bin);
  });
  const tallest = Math.max(1, ...bars.map((bar) => bar.all));
  byId("bars").replaceChildren(
    ...bars.map(({ all, gone }) =>
      element(
        "div",
        { className: "bar", title: counted(all), style: `height: ${100 * Math.sqrt(all / tallest)}%` },
        element("div", { style: `height: ${percent(gone, all)}` }),
      ),
    ),
    ...cuts.map((cut) => element("div", { className: "cut", style: `left: ${100 * place(at(cut))}%` })),
  );

  cuts.forEach((cut) => (cut.label.textContent = `${cut.side} ${points[at(cut)]}`));
  const says = (suffix) =>
    `${share < 1 ? "about " : ""}${counted(removed(`documents${suffix}`))} ` +
    `(${percent(removed(`documents${suffix}`), rule.documents_in)}) and ` +
    `${percent(removed(`tokens${suffix}`), rule.tokens_in)} of the tokens`;
  byId("effect").textContent = `Alone it removes ${says("")}. Beyond the other rules: ${says("_beyond")}.`;
  const overrides = cuts.map((cut) => `rules.${name}.${cut.side}=${points[at(cut)]}`);
  byId("override").textContent = rule.signal === "duplicate" ? "1 is a duplicate" : overrides.join(" ");

  const isKept = ({ value }) => cuts.every((cut) => TESTS[cut.side](value, points[at(cut)])) || (keepsZero && !value);
  const distance = ({ value }) => Math.min(...cuts.map((cut) => Math.abs(value - points[at(cut)])));
  const nearest = [...rule.examples].sort((one, other) => distance(one) - distance(other));
  for (const [id, wanted] of [["removed", false], ["kept", true]]) {
    const figures = nearest
      .filter((example) => isKept(example) === wanted)
      .slice(0, EXAMPLES)
      .map(({ id, url, value, text }) => {
        const caption = element("figcaption", {}, `${Number(value.toPrecision(4))}: ${url ?? id}`);
        return element("figure", {}, caption, element("blockquote", {}, text));
      });
    byId(id).replaceChildren(...(figures.length ? figures : ["None among the examples."]));
  }
}

let dragged;
function drag(event) {
  const box = byId("bars").getBoundingClientRect();
  const point = Math.round(((event.clientX - box.left) / box.width) * (rule.histogram.points.length + 1)) - 1;
  const away = (cut) => Math.abs(cut.slider.value - point);
  if (event.type === "pointerdown") {
    byId("bars").setPointerCapture(event.pointerId);
    dragged = [...cuts].sort((one, other) => away(one) - away(other))[0];
  }
  if (dragged && event.buttons) {
    dragged.slider.value = point;
    draw();
  }
}

Object.assign(byId("bars"), { onpointerdown: drag, onpointermove: drag, onpointerup: () => (dragged = undefined) });
byId("choice").onchange = choose;
choose();
