// Pins, as [pin, row, parent row, cell count], and their file. Pins of an earlier run also hold their CSV fields.
const labels = data.pinFile.label && unpack(data.pinFile.label, BigInt64Array);

function listAssertions([pin, row, parent, count]) {
  switch (pin) {
    case "link": return { [`parent ${row}`]: parent, [`link ${row} ${parent}`]: 1, ...(parent >= 0 && { [`real ${row}`]: 1, [`real ${parent}`]: 1 }) };
    case "no link": return { [`link ${row} ${parent}`]: 0, ...(parent < 0 && { [`real ${row}`]: 1 }) };
    case "division": return { [`divides ${row}`]: 1, [`real ${row}`]: 1 };
    case "no division": return { [`divides ${row}`]: 0 };
    default: return { [`real ${row}`]: +(count > 0), [`count ${row}`]: count };
  }
}

const getPinKey = (pin) => pin.slice(0, 4).join();

// The rule of drop_superseded_pins in tracking/pin_tables.py: a later pin replaces those that it contradicts.
function dropSupersededPins(pins) {
  const variables = {}, childCounts = {}, kept = new Map();
  for (const pin of pins.toReversed()) {
    const parent = pin[2], assertions = listAssertions(pin), isChild = pin[0] === "link" && parent >= 0;
    if (isChild && childCounts[parent]) assertions[`divides ${parent}`] = 1;
    const isConsistent = Object.entries(assertions).every(([name, value]) => (variables[name] ?? value) === value);
    if (kept.has(getPinKey(pin)) || !isConsistent || (isChild && childCounts[parent] === 2)) continue;
    kept.set(getPinKey(pin), pin);
    Object.assign(variables, assertions);
    if (isChild) childCounts[parent] = (childCounts[parent] ?? 0) + 1;
  }
  return [...kept.values()].reverse();
}

function listPinFields([pin, row, parent, count, fields]) {
  if (fields) return fields;
  const locate = (each) => [
    data.pinFile.clock[frameOf[each]],
    ...(labels ? [labels[each]] : []),
    ...points.map((values, axis) => data.origin[axis] + +values[each].toPrecision(7)),
  ];
  const parentFields = parent < 0 ? locate(row).fill("") : locate(parent);
  const movieKeys = data.pinFile.movieKeys[frameOf[row]];
  return [cellId[row], parent < 0 ? -1 : cellId[parent], pin, count || "", ...movieKeys, ...locate(row), ...parentFields];
}

// A CSV field. An apostrophe keeps a spreadsheet from running text as a formula, and jaxtrack removes it.
function formatField(value) {
  const text = String(value), guarded = /^'*[=+\-@\t\r]/.test(text) && Number.isNaN(+text) ? `'${text}` : text;
  return /[",\r\n]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

function formatPinFile(pins) {
  return [data.pinFile.header, ...pins.map(listPinFields)].map((fields) => `${fields.map(formatField).join()}\n`).join("");
}
