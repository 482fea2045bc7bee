// What is under the pointer in the timeline, and the words for it.

/** How many pixels the pointer may miss a slice by. */
const REACH = 3;

function sliceAt(slices, at) {
  const lead = slices.leads?.[at];
  return {
    start: slices.starts[at],
    end: slices.ends[at],
    shape: job.shapes[slices.shapes[at]],
    count: slices.counts?.[at] ?? 1,
    busy: slices.busy?.[at],
    launched: lead ? slices.starts[at] - (lead - 1) : null,
  };
}

/** The nearest slice or group of them, or null. */
function findUnder(row, view, ns) {
  let [nearest, distance] = [null, Infinity];
  const atHand = (tile) => tile.slices;
  eachTile(row.tracks, view, atHand, (slices) =>
    slices.each(ns - REACH / view.scale, ns + REACH / view.scale, (at) => {
      const apart = Math.max(slices.starts[at] - ns, ns - slices.ends[at], 0);
      if (apart <= distance) [nearest, distance] = [sliceAt(slices, at), apart];
    }),
  );
  return nearest;
}

/** A run of a kernel, or else a launch of it. It is sought from the job's middle on, where it is warm. */
async function findByName(name) {
  const holds = job.totals.kernels > 0 ? "work" : "calls";
  const wanted = job.shapes.map((shape) => shape.name === name && shape.kind !== "phase");
  for (const process of job.processes) {
    for (const track of holding(process, holds)) {
      const tiles = track.tiles.filter((tile) => tile.element);
      for (const tile of [...tiles.splice(tiles.length >> 1), ...tiles]) {
        const slices = await tile.unpack();
        const at = slices.shapes.findLastIndex((shape) => wanted[shape]);
        if (at >= 0) return { ...sliceAt(slices, at), track, process };
      }
    }
  }
  return null;
}

function stack(frames) {
  const line = ({ name, file, line, isFramework }) =>
    el(isFramework ? "li.note" : "li", el("span", name), el("span", file, line ? `:${line}` : ""));
  return el("ol.stack", frames.map(line));
}

function describeSlice({ start, end, shape, count, busy, launched }) {
  if (count > 1) {
    return [
      el("strong", `${number(count)} slices in ${time(end - start)}, ${percent(busy)} busy`),
      el("div", "Among them is ", el("code", shape.name)),
    ];
  }
  const [, placeText, tie] = job.sites[shape.site];
  const isWork = ["kernel", "collective", "graph", "copy"].includes(shape.kind);
  const verb = { direct: isWork ? "launched" : "called", backward: "launched by backward()", capture: "captured" }[tie];
  const lasts = job.tick_ns === 1 ? time(end - start) : `${time(end - start)} ± ${job.tick_ns} ns`;
  const facts = [shape.kind, `at ${seconds(start, job.tick_ns)} s`, shape.detail];
  return [
    el("code.title", shape.name),
    el(
      "div",
      el("strong", lasts),
      el(
        "span.note",
        facts.filter(Boolean).map((fact) => ` · ${fact}`),
      ),
    ),
    placeText > 0 && el("div", `${verb} at `, el("code", job.texts[placeText])),
    launched != null && el("div.note", `began ${time(start - launched)} after its launch`),
  ];
}

function describeChart({ lines }, ns) {
  const value = (line) => {
    const at = d3.bisectLeft(line.times, ns);
    if (at === line.times.length || ns < line.times[0]) return null;
    return el("div", el("strong", quantity(line.values[at], line.unit, line.is_rate)), ` ${line.device}`);
  };
  const values = lines.slice(0, 16).map(value).filter(Boolean);
  return values.length > 0 && [el("code.title", `${lines[0].source} ${lines[0].metric}`), values];
}

/** Incidents and the nodes' events, which are lines across all rows. */
function makeMarks() {
  const incidents = job.verdicts.filter((verdict) => verdict.incident);
  const events = job.nodes.flatMap((node) => node.events.map(([ns, text]) => ({ ns, text })));
  return [...incidents.map(({ at_ns, summary }) => ({ ns: at_ns, text: summary })), ...events];
}

function commandFor({ from, to }) {
  const step = (to - from) / 100;
  const [start, end] = [Math.max(0, from - step), to + step].map((ns) => seconds(ns, step));
  return `gpuwhy report ${job.folder} --from ${start}s --to ${end}s --html part.html`;
}
