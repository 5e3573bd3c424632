// The interfaces and the predicted aligned error (PAE) of a complex, or of a single chain.
// `members` are its chains with their details, in order.

const createChainLink = (chainId, text = chainId) => createHtml("a", { href: `#${new URLSearchParams({ chain: chainId })}` }, text);

function createInterfaceSection(chain, members) {
  const interfaces = members.flatMap((member) => member.interfaces);
  if (!interfaces.length) return members.length > 1 && [createHtml("h3", {}, "Interfaces"), createNote("No two domains are in contact.")];
  const describeDomain = (chainId, number) =>
    members.length > 1 ? [chainId === chain.chain_id ? chainId : createChainLink(chainId), ` domain ${number}`] : `domain ${number}`;
  const packing = new Map([[true, "confident"], [false, "not confident"], [null, "unknown: no PAE"]]);
  const hasPlddt = chain.regions.some((region) => "mean_plddt" in region);
  return [
    createHtml("h3", {}, "Interfaces"),
    createTable("interfaces", interfaces, {
      Between: (item) => [describeDomain(item.chain_id_1, item.domain_1), " and ", describeDomain(item.chain_id_2, item.domain_2)],
      Contacts: (item) => item.contacts,
      "PAE between": (item) => item.mean_pae !== null && `${item.mean_pae.toFixed(1)} Å`,
      Packing: (item) => (hasPlddt || item.confident !== null) && packing.get(item.confident),
    }),
  ];
}

function drawPaeImage(values, rowCount) {
  const canvas = createHtml("canvas", { width: rowCount, height: rowCount, role: "img", "aria-label": "Predicted aligned error" });
  const [low, high] = settings.paeColours.map((colour) => colour.match(/\w\w/g).map((digits) => parseInt(digits, 16)));
  const image = new ImageData(rowCount, rowCount);
  for (const [index, value] of values.entries()) {
    const fraction = Math.min(value / settings.maxPae, 1);
    image.data.set([...low.map((level, channel) => level + fraction * (high[channel] - level)), 255], 4 * index);
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// Each domain's outline and number, and a line between chains. `side` is the image's size in residues.
function createPaeOverlay(members, side) {
  const toPercent = (position) => `${(100 * position) / side}%`;
  const shapes = [];
  let offset = 0;
  for (const [memberIndex, member] of members.entries()) {
    const [origin, length] = [offset, Number(member.nres)];
    if (origin) {
      const position = toPercent(origin);
      shapes.push(createSvg("line", { x1: position, x2: position, y2: "100%", stroke: "black" }));
      shapes.push(createSvg("line", { y1: position, y2: position, x2: "100%", stroke: "black" }));
    }
    for (const domain of getDomains(member)) {
      const style = { fill: "transparent", stroke: getRegionColours(domain).fill, "stroke-width": 2 };
      for (const [left, right] of domain.segments) {
        for (const [top, bottom] of domain.segments) {
          const box = { x: toPercent(origin + left), y: toPercent(origin + top), width: toPercent(right - left), height: toPercent(bottom - top) };
          shapes.push(createSvg("rect", { ...box, ...style }, createSvg("title", {}, `${member.chain_id} domain ${domain.number}`)));
        }
        const centre = toPercent(origin + (left + right) / 2);
        const font = { "text-anchor": "middle", dy: 4, fill: "white", stroke: "black", "stroke-width": 2, "paint-order": "stroke" };
        if (right - left > MIN_FRACTION_PER_DIGIT * side) shapes.push(createSvg("text", { x: centre, y: centre, ...font }, domain.number));
      }
    }
    if (members.length > 1 && length > MIN_FRACTION_PER_DIGIT * side) {
      const label = member.chain_id.split("_").at(-1).slice(0, 4) || memberIndex + 1;
      shapes.push(createSvg("text", { x: toPercent(origin + length / 2), y: -5, "text-anchor": "middle", fill: "currentColor" }, label));
    }
    offset += length;
  }
  return createSvg("svg", {}, shapes);
}

async function createPaeSection(members) {
  const { pae } = members[0];
  if (!pae) return null;
  const values = await decompress(pae.values);
  const rowCount = Math.sqrt(values.length);
  const length = members.reduce((sum, member) => sum + Number(member.nres), 0);
  // A later run with other chains of the file may have replaced the first member's PAE.
  if (Math.ceil(length / pae.step) !== rowCount) return null;
  const gradient = createHtml("span", { class: "gradient", style: `background: linear-gradient(90deg, ${settings.paeColours})` });
  return [
    createHtml("h3", {}, createTerm("Predicted aligned error")),
    createHtml("div", { class: "pae" }, drawPaeImage(values, rowCount), createPaeOverlay(members, rowCount * pae.step)),
    createNote("0 ", gradient, ` ${settings.maxPae} Å. Dark between two outlined domains means that their relative position is confident.`),
  ];
}
