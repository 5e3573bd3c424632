// Decoders of what residue_data.py encodes.

async function decompress(base64) {
  const compressed = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// Returns the tracks by name, from 0 to 1, and a structure's trace: each Cα as a point or null.
async function decodeResidueData(encoded, length) {
  if (!encoded) return { tracks: {}, trace: null };
  const bytes = await decompress(encoded.replace(settings.traceMarker, ""));
  let offset = bytes.indexOf("\n".charCodeAt(0)) + 1;
  const tracks = {};
  for (const name of new TextDecoder().decode(bytes.subarray(0, offset)).match(/\w+/g) ?? []) {
    tracks[name] = Array.from(bytes.subarray(offset, offset + length), (level) => level / settings.trackLevels);
    offset += length;
  }
  const hasTrace = encoded.startsWith(settings.traceMarker);
  return { tracks, trace: hasTrace ? decodeTrace(new DataView(bytes.buffer, offset), length) : null };
}

function decodeTrace(offsets, length) {
  const position = new Int16Array(3);
  return Array.from({ length }, (_, residue) => {
    for (const axis of position.keys()) position[axis] += offsets.getInt16(2 * (axis * length + residue), true);
    return position[0] === settings.missingCoordinate ? null : Array.from(position, (value) => value * settings.coordinateUnit);
  });
}
