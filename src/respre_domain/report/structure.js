// The 3-D view: a ribbon through the Cα, coloured and numbered by domain.

// In Å. Consecutive Cα that are further apart have unresolved residues between them.
const MAX_BONDED_DISTANCE = 4.6;
// For a helix and a strand, the ranges of the distances from a Cα to the second, third and fourth after it.
const DISTANCE_RANGES = { h: [[4.9, 6.1], [4.6, 6.1], [5.5, 7.0]], s: [[6.0, 7.4], [9.0, 10.9], [11.6, 14.4]] };
// A strand has another strand's Cα within this distance. An extended loop has none.
const STRAND_PAIR_DISTANCE = 5.6;
const ZOOM_FACTOR = 1.3;

const getDistance = (a, b) => (a && b ? Math.hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]) : Infinity);
const followsGap = (trace, index) => getDistance(trace[index], trace[index - 1]) > MAX_BONDED_DISTANCE;

// "h", "s" or "c" for each residue, from the Cα alone. It is used only for drawing.
function assignSecondaryStructure(trace) {
  const states = trace.map(() => "c");
  const isPaired = (i) => trace.some((other, j) => Math.abs(i - j) > 2 && getDistance(trace[i], other) < STRAND_PAIR_DISTANCE);
  const matchesState = (i, state) =>
    DISTANCE_RANGES[state].every(([low, high], k) => {
      const distance = getDistance(trace[i], trace[i + k + 2]);
      return low < distance && distance < high;
    });
  for (const i of trace.keys()) {
    if (matchesState(i, "h")) states.fill("h", i + 1, i + 5);
    else if (matchesState(i, "s") && isPaired(i + 2)) states.fill("s", i + 1, i + 5);
  }
  return states;
}

// 3Dmol orients a ribbon towards each residue's oxygen, which lies near the normal to the chain's bend.
function estimateOxygenPosition(trace, i) {
  const alphaCarbon = new $3Dmol.Vector3(...trace[i]);
  const [backward, forward] = [trace[i - 1], trace[i + 1]].map((point) => new $3Dmol.Vector3(...(point ?? trace[i])).sub(alphaCarbon));
  const normal = backward.cross(forward);
  return alphaCarbon.add(normal.length() > 0 ? normal.normalize() : new $3Dmol.Vector3(1, 0, 0));
}

function createAtoms(chain, trace) {
  const states = assignSecondaryStructure(trace);
  const domains = mapResiduesToRegions(getDomains(chain), trace.length);
  let fragmentNumber = 0;
  return trace.flatMap((point, i) => {
    if (!point) return [];
    if (followsGap(trace, i)) fragmentNumber += 1;
    const color = domains[i] ? getRegionColours(domains[i]).fill : settings.unassignedColour;
    const residue = { resi: i + 1, resn: "UNK", chain: String(fragmentNumber), ss: states[i], color, hetflag: false };
    const { x, y, z } = estimateOxygenPosition(trace, i);
    return [
      { ...residue, atom: "CA", elem: "C", x: point[0], y: point[1], z: point[2] },
      { ...residue, atom: "O", elem: "O", x, y, z },
    ];
  });
}

function addDomainLabel(domain, trace) {
  const points = domain.segments.flatMap(([start, stop]) => trace.slice(start, stop)).filter(Boolean);
  const [x, y, z] = [0, 1, 2].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
  const style = { fontSize: 14, fontColor: "black", backgroundColor: "white", backgroundOpacity: 0.85, alignment: "center", inFront: true };
  viewer.addLabel(String(domain.number), { ...style, position: { x, y, z } }, undefined, true);
}

// One viewer serves every chain, since a browser allows a page few WebGL contexts.
const scene = createHtml("div", { class: "scene" });
let viewer = null;
// The wheel scrolls the page: it reaches the viewer only with Ctrl or ⌘, which a trackpad's pinch also sets.
scene.addEventListener("wheel", (event) => event.ctrlKey || event.metaKey || event.stopPropagation(), { capture: true });

function createButton(label, onClick) {
  const button = createHtml("button", {}, label);
  button.addEventListener("click", onClick);
  return button;
}

function showStructure(parent, chain, trace) {
  const container = createHtml("div", {}, scene);
  parent.prepend(container);
  try {
    viewer ??= $3Dmol.createViewer(scene, { backgroundAlpha: 0 });
    viewer.removeAllModels();
    viewer.removeAllLabels();
    viewer.addModel().addAtoms(createAtoms(chain, trace));
    viewer.setStyle({}, { cartoon: { arrows: true } });
    for (const domain of getDomains(chain)) addDomainLabel(domain, trace);
    viewer.resize();
    viewer.zoomTo();
    viewer.render();
  } catch (error) {
    console.error(error);
    container.replaceChildren(createNote("The 3-D view needs WebGL, which this browser did not provide."));
    return;
  }
  const initialView = viewer.getView();
  container.append(
    createButton("Zoom in", () => viewer.zoom(ZOOM_FACTOR)),
    " ",
    createButton("Zoom out", () => viewer.zoom(1 / ZOOM_FACTOR)),
    " ",
    createButton("Reset view", () => viewer.setView(initialView)),
    createNote("Drag to rotate, and hold Ctrl to zoom with the wheel. The ribbon is drawn from the Cα alone."),
  );
}
