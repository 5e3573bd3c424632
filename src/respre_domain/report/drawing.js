// DOM helpers, colours, residue numbers and the bar of domains. No text is ever parsed as HTML.
"use strict";

const getElement = (id) => document.getElementById(id);
const readJson = (id) => JSON.parse(getElement(id).content.textContent);
const settings = readJson("settings");

// Attributes that are undefined, and children that are null, undefined or false, are skipped.
function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value !== undefined) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}
const createHtml = (tag, attributes = {}, ...children) => fillElement(document.createElement(tag), attributes, children);
const createSvg = (tag, attributes = {}, ...children) =>
  fillElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const createNote = (...children) => createHtml("p", { class: "note" }, children);

// `text` with the glossary's definition of `term` as its tooltip.
function createTerm(text, term = text) {
  const title = settings.definitions[term];
  return title ? createHtml("abbr", { title }, text) : text;
}

const HIGH_CONFIDENCE = 0.8;
const MEDIUM_CONFIDENCE = 0.5;

function createConfidenceBadge(confidence, text = confidence.toFixed(2)) {
  const level = confidence >= HIGH_CONFIDENCE ? "high" : confidence >= MEDIUM_CONFIDENCE ? "medium" : "low";
  return createHtml("span", { class: `badge ${level}`, title: `${level} confidence` }, text, level === "low" && " low");
}

// `columns` maps each heading to a function from an item to its cell. A column without any value is omitted.
function createTable(className, items, columns) {
  const filledColumns = Object.entries(columns)
    .map(([heading, getCell]) => [heading, items.map(getCell)])
    .filter(([, cells]) => cells.some(Boolean));
  const head = createHtml("tr", {}, filledColumns.map(([heading]) => createHtml("th", {}, createTerm(heading))));
  const rows = items.map((_, index) =>
    createHtml("tr", {}, filledColumns.map(([heading, cells]) => createHtml("td", { "data-label": heading }, cells[index] || null))),
  );
  const table = createHtml("table", { class: className }, createHtml("thead", {}, head), createHtml("tbody", {}, rows));
  return createHtml("div", { class: "scroller" }, table);
}

const replaceUnderscores = (name) => name.replaceAll("_", " ");
const getDomains = (chain) => chain.regions.filter((region) => region.number);
// The tags, signal peptide, membrane segments and disordered regions, which overlap the other regions.
const getOverlays = (chain) => chain.regions.filter((region) => region.kind in settings.overlayColours);

function getRegionName(region) {
  if (region.number) return `domain ${region.number}`;
  return region.note ?? replaceUnderscores(region.kind);
}

function getRegionColours(region) {
  const { domainColours, overlayColours, unassignedColour } = settings;
  if (!region.number) return { fill: overlayColours[region.kind] ?? unassignedColour, text: "#000000" };
  const [fill, text] = domainColours[(region.number - 1) % domainColours.length];
  return { fill, text };
}

// The number of the residue at `index`, as ChainSummary.get_residue_number gives it.
function getResidueNumber(chain, index) {
  const [start, number] = chain.numberingRuns.findLast(([start]) => start <= index) ?? [0, "1"];
  return /\d$/.test(number) ? String(Number(number) + index - start) : number;
}

// A region's residues, in the numbering of getResidueNumber.
function formatRanges(chain, region) {
  if (chain.numbering !== "mixed") return region.chopping;
  return region.segments.map(([start, stop]) => `${start + 1}-${stop}`).join("_");
}

// For each residue, the region that contains it, or null.
function mapResiduesToRegions(regions, length) {
  const regionByResidue = new Array(length).fill(null);
  for (const region of regions) for (const [start, stop] of region.segments) regionByResidue.fill(region, start, stop);
  return regionByResidue;
}

// A segment shows its domain's number if it covers this fraction of the chain for each digit.
const MIN_FRACTION_PER_DIGIT = 1 / 36;

// The numbered domains above the overlays. A large bar also shows the intervals of the ends.
function createDomainBar(chain, isLarge) {
  const height = isLarge ? 26 : 16;
  const overlayTop = height + (isLarge ? 11 : 2);
  const toPercent = (position) => `${(100 * position) / chain.nres}%`;
  const createBox = ([start, stop], y, height, fill, title) =>
    createSvg("rect", { x: toPercent(start), width: toPercent(stop - start), y, height, fill }, title && createSvg("title", {}, title));
  const shapes = [createBox([0, chain.nres], height / 2 - 1, 2, settings.unassignedColour)];
  for (const region of [...getDomains(chain), ...getOverlays(chain)]) {
    const { fill, text } = getRegionColours(region);
    const title = `${getRegionName(region)}: ${formatRanges(chain, region)} ${region.family ?? ""}`;
    for (const [start, stop] of region.segments) {
      const [top, thickness] = region.number ? [0, height] : [overlayTop, 5];
      shapes.push(createBox([start, stop], top, thickness, fill, title));
      if (region.number && stop - start > MIN_FRACTION_PER_DIGIT * String(region.number).length * chain.nres) {
        const position = { x: toPercent((start + stop) / 2), y: height / 2 + 4, "text-anchor": "middle" };
        shapes.push(createSvg("text", { ...position, fill: text, "pointer-events": "none" }, region.number));
      }
    }
    for (const interval of (isLarge && region.intervals) || []) {
      shapes.push(createBox(interval, height + 4, 3, "currentColor", "80% interval of this end"));
    }
  }
  return createSvg("svg", { class: "bar", height: overlayTop + 5, "aria-hidden": true }, shapes);
}
