// The panel of one chain: its bar, tracks, regions, constructs, sequence, structure and plot.

const TRACK_HEIGHT = 26;
const MAX_TICK_COUNT = 8;
const COPY_MESSAGE_MS = 2000;

const createTrackRow = (label, drawing) => createHtml("div", { class: "track" }, createHtml("span", {}, label), drawing);
const getNumberingName = (chain) => (chain.numbering === "author" ? "author numbers" : "sequence positions");

function createRuler(chain) {
  const length = Number(chain.nres);
  const power = 10 ** Math.max(0, Math.floor(Math.log10(length / MAX_TICK_COUNT)));
  const step = power * [1, 2, 5, 10].find((factor) => length / (factor * power) <= MAX_TICK_COUNT);
  const ticks = [];
  for (let position = step; position <= length; position += step) {
    const x = `${(100 * position) / length}%`;
    ticks.push(createSvg("line", { x1: x, x2: x, y2: 4, stroke: "currentColor" }));
    ticks.push(createSvg("text", { x, y: 16, "text-anchor": "middle", fill: "currentColor" }, getResidueNumber(chain, position - 1)));
  }
  return createSvg("svg", { class: "ruler", height: 18, "aria-hidden": true }, ticks);
}

function createTrack(name, values) {
  const { label, colour, description } = settings.tracks[name];
  const steps = values.map((value, index) => `V${(1 - value).toFixed(2)}H${index + 1}`).join("");
  const frame = { class: "curve", height: TRACK_HEIGHT, viewBox: `0 0 ${values.length} 1`, preserveAspectRatio: "none" };
  const curve = createSvg("svg", frame, createSvg("path", { d: `M0 1${steps}V1Z`, fill: colour }));
  return createTrackRow(createHtml("abbr", { title: description }, label), curve);
}

function createCopyButton(label, text) {
  const button = createButton(label, async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Select the sequence to copy it";
    }
    setTimeout(() => (button.textContent = label), COPY_MESSAGE_MS);
  });
  return button;
}

// Copies sequence[start:stop], and says so if the structure lacks residues in that range.
function createRangeCopyButton(chain, trace, [start, stop], label) {
  const hasGap = trace?.slice(start + 1, stop).some((_, index) => followsGap(trace, start + 1 + index));
  return createCopyButton(hasGap ? `${label} (resolved only)` : label, chain.sequence.slice(start, stop));
}

// The intervals of each segment's start and stop alternate, as bounds of slices.
function formatIntervals(chain, intervals) {
  return intervals.map((bounds, index) => {
    const isStop = index % 2 === 1;
    const [low, high] = bounds.map((bound) => getResidueNumber(chain, isStop ? bound - 1 : bound));
    const range = createHtml("span", { class: "legend" }, isStop ? "last " : "first ", low === high ? low : `${low}–${high}`);
    return [isStop ? ", " : index > 0 && "; ", range];
  });
}

function createRegionTable(chain, trace) {
  const regions = chain.regions.filter((region) => region.kind !== "unassigned");
  if (!regions.length) return null;
  return createTable("regions", regions, {
    Region: (region) => [
      createHtml("span", { style: `color: ${getRegionColours(region).fill}` }, "■ "),
      getRegionName(region),
      region.segments.length > 1 && [", ", createTerm("discontinuous")],
      region.number && region.note && `, ${region.note}`,
    ],
    [`Residues (${getNumberingName(chain)})`]: (region) => formatRanges(chain, region),
    "Domain confidence": (region) => "confidence" in region && createConfidenceBadge(region.confidence),
    "Ends (80% intervals)": (region) => region.intervals && formatIntervals(chain, region.intervals),
    pLDDT: (region) => region.mean_plddt?.toFixed(0),
    "PAE within": (region) => "mean_pae" in region && `${region.mean_pae.toFixed(1)} Å`,
    Family: (region) => region.family,
    // A discontinuous domain is copied with what lies between its segments, never as those joined.
    Sequence: ({ segments }) =>
      chain.sequence &&
      createRangeCopyButton(chain, trace, [segments[0][0], segments.at(-1)[1]], segments.length > 1 ? "Copy with insert" : "Copy"),
  });
}

function createConstructSection(chain) {
  const heading = createHtml("h3", {}, "Recommended constructs");
  if (!chain.constructs) return [heading, createNote("An earlier release stored this chain. Predict it again to see them.")];
  if (!chain.constructs.length) return [heading, createNote("None is likely enough. --save all-constructs lists every candidate.")];
  const table = createTable("constructs", chain.constructs, {
    For: ({ domains }) => `domain${domains.includes("+") ? "s" : ""} ${domains}`,
    [`Residues (${getNumberingName(chain)})`]: (construct) => construct.chopping,
    "Construct confidence": (construct) => construct.confidence?.toFixed(2),
    Length: (construct) => construct.length,
    Mass: ({ mass }) => mass && `${(mass / 1000).toFixed(1)}\u00a0kDa`,
    pI: (construct) => construct.pi?.toFixed(1),
    ε280: (construct) => construct.extinction?.toString(),
    Cys: (construct) => construct.cysteines?.toString(),
    Notes: (construct) => replaceUnderscores(construct.notes).replaceAll(",", ", "),
    Sequence(construct) {
      const sequence = construct.sequence ?? chain.sequence.slice(construct.sequence_start - 1, construct.sequence_end);
      return sequence ? createCopyButton("Copy construct", sequence) : "not in the file";
    },
  });
  return [heading, table];
}

// The only text is the residues, so that a selection copies cleanly. CSS adds each domain's number.
function createColouredSequence(chain) {
  const { sequence } = chain;
  const domains = mapResiduesToRegions(getDomains(chain), sequence.length);
  const overlays = mapResiduesToRegions(getOverlays(chain), sequence.length);
  const spans = [];
  for (let start = 0, stop = 1; start < sequence.length; stop += 1) {
    const [domain, overlay] = [domains[start], overlays[start]];
    if (domains[stop] === domain && overlays[stop] === overlay) continue;
    const range = `${getResidueNumber(chain, start)}-${getResidueNumber(chain, stop - 1)}`;
    const title = [...[domain, overlay].filter(Boolean).map(getRegionName), range].join(", ");
    const number = domain === domains[start - 1] ? undefined : domain?.number;
    const span = createHtml("span", { title, "data-number": number }, sequence.slice(start, stop));
    if (domain) ({ fill: span.style.background, text: span.style.color } = getRegionColours(domain));
    if (overlay) Object.assign(span.style, { textDecorationLine: "underline", textDecorationColor: getRegionColours(overlay).fill });
    spans.push(span);
    start = stop;
  }
  return createHtml("p", { class: "sequence" }, spans);
}

function createSummaryLines(chain, members) {
  const facts = { Method: chain.method, Scheme: chain.scheme, Neff: chain.neff, Templates: chain.templates, Source: chain.source };
  const entries = Object.entries(facts).filter(([, value]) => value);
  const otherIds = members.map((member) => member.chain_id).filter((chainId) => chainId !== chain.chain_id);
  return [
    createNote("Residues below are in ", createTerm(getNumberingName(chain)), ". ", entries.map(([term, value]) => [createTerm(term), `: ${value}. `])),
    otherIds.length > 0 && createNote("In a complex with ", otherIds.map((chainId, index) => [index > 0 && ", ", createChainLink(chainId)]), "."),
  ];
}

// Fills `parent` with the details of `chain`, which is one of the complex's `members`.
async function showChain(parent, chain, members) {
  const length = Number(chain.nres);
  const { tracks, trace } = await decodeResidueData(chain.residueData, length);
  const paeSection = await createPaeSection(members);
  if (!parent.isConnected) return;
  const missingTracks = chain.not_predicted.split(",").filter(Boolean);
  const linear = createHtml(
    "div",
    { class: "linear" },
    createTrackRow("domains", createDomainBar(chain, true)),
    Object.entries(tracks).map(([name, values]) => createTrack(name, values)),
    createTrackRow("", createRuler(chain)),
    missingTracks.map((name) => createTrackRow(settings.tracks[name].label, createHtml("span", {}, createTerm("not predicted")))),
    createRegionTable(chain, trace),
    getDomains(chain).length > 0 && createConstructSection(chain),
    createInterfaceSection(chain, members),
    createHtml("h3", {}, "Sequence"),
    chain.sequence
      ? [createColouredSequence(chain), createRangeCopyButton(chain, trace, [0, length], "Copy the whole sequence")]
      : createNote("Release 0.2.0 stored no sequence or tracks. Predict this chain again to see them."),
  );
  const spatial = (trace || paeSection) && createHtml("div", { class: "spatial" }, paeSection);
  const image = chain.plot && createHtml("img", { alt: "The domains above the method's evidence", src: `data:image/png;base64,${chain.plot}` });
  fillElement(parent, {}, [
    createSummaryLines(chain, members),
    createHtml("div", { class: "view" }, linear, spatial),
    image && createHtml("details", {}, createHtml("summary", {}, "Plot"), image),
  ]);
  if (trace) showStructure(spatial, chain, trace);
}
