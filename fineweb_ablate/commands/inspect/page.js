"use strict";
// Draws the chosen rule's histogram, and what the rule would remove at the thresholds of the sliders.
// Bin 2i + 1 holds the values equal to point i, and bin 2i those just below it. Web text is only ever set as text.

const EXAMPLES_SHOWN = 3;
const MOST_TICKS = 6;
const PASSES = {
  min: (value, threshold) => value >= threshold,
  above: (value, threshold) => value > threshold,
  max: (value, threshold) => value <= threshold,
  below: (value, threshold) => value < threshold,
};

const byId = (id) => document.getElementById(id);
// Pairs of a name and a rule, in the recipe's order.
const rules = JSON.parse(byId("data").textContent);

let ruleName;
let rule;
// One for each of the rule's thresholds: its side, its slider, and the slider's label.
let cuts;
let draggedCut;

const withCommas = (count) => count.toLocaleString("en");
const countOfDocuments = (count) => `${withCommas(count)} document${count === 1 ? "" : "s"}`;
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;
const signed = (gain) => `${Number(gain.toFixed(4)) < 0 ? "-" : "+"}${Math.abs(gain).toFixed(4)}`;
// A slider's value is the index of a point.
const pointIndexOf = (cut) => Number(cut.slider.value);
const thresholdOf = (cut) => rule.histogram.points[pointIndexOf(cut)];
const leftOf = (pointIndex) => `left: ${(100 * (pointIndex + 1)) / (rule.histogram.points.length + 1)}%`;

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function isValueKept(value) {
  return cuts.every((cut) => PASSES[cut.side](value, thresholdOf(cut))) || (rule.histogram.or_zero && value === 0);
}

function isBinKept(bin) {
  const { points, or_zero: keepsZero } = rule.histogram;
  const isBinOfZero = points[(bin - 1) / 2] === 0;
  return cuts.every((cut) => PASSES[cut.side](bin, 2 * pointIndexOf(cut) + 1)) || (keepsZero && isBinOfZero);
}

function showChosenRule() {
  const chosen = Number(byId("choice").value);
  [ruleName, rule] = rules[chosen];
  document.querySelectorAll(".rule-details").forEach((details, index) => (details.hidden = index !== chosen));
  // An edit has no threshold.
  byId("threshold").hidden = !rule.histogram;
  if (rule.histogram) {
    makeSliders();
    drawAxis();
    draw();
  }
}

function makeSliders() {
  const { points } = rule.histogram;
  const sides = Object.keys(PASSES).filter((side) => side in rule.bounds);
  cuts = sides.map((side) => {
    const slider = element("input", { type: "range", min: 0, max: points.length - 1, oninput: draw });
    slider.value = points.indexOf(rule.bounds[side]);
    return { side, slider, label: element("span") };
  });
  byId("sliders").replaceChildren(...cuts.map(({ slider, label }) => element("label", {}, label, slider)));
}

function drawAxis() {
  const { points } = rule.histogram;
  const stride = Math.ceil(points.length / MOST_TICKS);
  const ticks = points.map((point, index) => element("span", { style: `${leftOf(index)}; translate: -50%` }, point));
  byId("axis").replaceChildren(...ticks.filter((_, index) => index % stride === 0));
}

function draw() {
  drawBars();
  describeThresholds();
  describeEffect();
  describeForecast();
  listExamples();
}

function drawBars() {
  // A bar spans two points. The values equal to a point go into the bar whose fate they share.
  const shift = ["max", "above"].includes(cuts[0]?.side) ? 0 : 1;
  const bars = Array.from({ length: rule.histogram.points.length + 1 }, () => ({ documents: 0, removed: 0 }));
  rule.histogram.documents.forEach((count, bin) => {
    const bar = bars[Math.floor((bin + shift) / 2)];
    bar.documents += count;
    if (!isBinKept(bin)) bar.removed += count;
  });

  const tallest = Math.max(1, ...bars.map((bar) => bar.documents));
  const barElements = bars.map(({ documents, removed }) => {
    const removedPart = element("div", { style: `height: ${percent(removed, documents)}` });
    const style = `height: ${100 * Math.sqrt(documents / tallest)}%`;
    return element("div", { className: "bar", title: countOfDocuments(documents), style }, removedPart);
  });
  const cutLines = cuts.map((cut) => element("div", { className: "cut", style: leftOf(pointIndexOf(cut)) }));
  byId("bars").replaceChildren(...barElements, ...cutLines);
}

function describeThresholds() {
  for (const cut of cuts) cut.label.textContent = `${cut.side} ${thresholdOf(cut)}`;
  const overrides = cuts.map((cut) => `rules.${ruleName}.${cut.side}=${thresholdOf(cut)}`);
  byId("override").textContent = rule.signal === "duplicate" ? "1 is a duplicate" : overrides.join(" ");
}

function describeEffect() {
  const { histogram } = rule;
  const alone = describeRemoved(histogram.documents, histogram.tokens);
  const beyond = describeRemoved(histogram.documents_beyond, histogram.tokens_beyond);
  byId("effect").textContent = `Alone it removes ${alone}. Beyond the other rules: ${beyond}.`;
}

function describeForecast() {
  const { forecast, drop_share: dropShare } = rule.histogram;
  byId("forecast").hidden = !forecast;
  if (!forecast) return;
  const gain = forecastGain(forecast);
  byId("forecast").textContent =
    gain === null
      ? "There is no forecast here, since no tokens are left."
      : `Forecast gain over the recipe without this rule: ${dropShare < 1 ? "about " : ""}${signed(gain)} bits per byte.`;
}

// The thresholds keep a run of bins, and the forecast has a gain for each first and last bin.
function forecastGain({ first_bins: firstBins, last_bins: lastBins, gains }) {
  const passesSides = (bin, sides) =>
    cuts.every((cut) => !sides.includes(cut.side) || PASSES[cut.side](bin, 2 * pointIndexOf(cut) + 1));
  const first = firstBins.findIndex((bin) => passesSides(bin, ["min", "above"]));
  const last = lastBins.findLastIndex((bin) => passesSides(bin, ["max", "below"]));
  return gains[first][last];
}

function describeRemoved(documentsByBin, tokensByBin) {
  const documents = sumRemoved(documentsByBin);
  const tokens = sumRemoved(tokensByBin);
  const about = rule.histogram.drop_share < 1 ? "about " : "";
  return (
    `${about}${countOfDocuments(documents)} (${percent(documents, rule.documents_in)} of ${withCommas(rule.documents_in)}) and ` +
    `${percent(tokens, rule.tokens_in)} of the ${withCommas(rule.tokens_in)} tokens`
  );
}

function sumRemoved(countsByBin) {
  const outside = countsByBin.reduce((sum, count, bin) => (isBinKept(bin) ? sum : sum + count), 0);
  return Math.round(rule.histogram.drop_share * outside);
}

function listExamples() {
  const distance = ({ value }) => Math.min(...cuts.map((cut) => Math.abs(value - thresholdOf(cut))));
  const nearestFirst = [...rule.examples].sort((left, right) => distance(left) - distance(right));
  showExamples("removed", nearestFirst.filter((example) => !isValueKept(example.value)));
  showExamples("kept", nearestFirst.filter((example) => isValueKept(example.value) && example.passes_others));
}

function exampleFigure({ id, url, value, text, passes_others: passesOthers, kept_copy: keptCopy }) {
  const remark = passesOthers ? "" : " (another rule drops it too)";
  const caption = element("figcaption", {}, `${Number(value.toPrecision(4))}: ${url ?? id}${remark}`);
  const figure = element("figure", {}, caption, element("blockquote", {}, text));
  if (keptCopy) {
    const where = `${keptCopy.id} (${keptCopy.url ?? "no URL"}, in ${keptCopy.file})`;
    figure.append(element("p", { className: "quiet" }, `The copy that is kept: ${where}`));
  }
  return figure;
}

function showExamples(listId, examples) {
  const figures = examples.slice(0, EXAMPLES_SHOWN).map(exampleFigure);
  byId(listId).replaceChildren(...(figures.length ? figures : ["None among the examples."]));
}

function pointIndexUnder(event) {
  const box = byId("bars").getBoundingClientRect();
  return Math.round(((event.clientX - box.left) / box.width) * (rule.histogram.points.length + 1)) - 1;
}

function grabNearestCut(event) {
  byId("bars").setPointerCapture(event.pointerId);
  const distance = (cut) => Math.abs(pointIndexOf(cut) - pointIndexUnder(event));
  draggedCut = [...cuts].sort((left, right) => distance(left) - distance(right))[0];
  dragCut(event);
}

function dragCut(event) {
  if (draggedCut && event.buttons) {
    draggedCut.slider.value = pointIndexUnder(event);
    draw();
  }
}

byId("bars").onpointerdown = grabNearestCut;
byId("bars").onpointermove = dragCut;
byId("bars").onpointerup = () => (draggedCut = undefined);
byId("choice").onchange = showChosenRule;
showChosenRule();
