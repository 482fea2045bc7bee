// The flame graph: from the job's own lines down to kernels, and with PC samples on to the kernels' lines.

/** In the order of a stack's values. */
const MEASURES = [
  { title: "GPU time", write: time },
  { title: "Launches", write: number },
  { title: "Time in the driver", write: time },
  { title: "Waiting", write: time },
];
const FLAME_LINES = 12;

function childOf(parent, key, fields) {
  parent.index ??= new Map();
  if (!parent.index.has(key)) {
    parent.index.set(key, { ...fields, value: 0, children: [] });
    parent.children.push(parent.index.get(key));
  }
  return parent.index.get(key);
}

/** Without the framework's frames, a site that has no others keeps its innermost. */
function callersOf(site, withFramework) {
  const all = framesOf(site);
  const own = all.filter((frame) => withFramework || !frame.isFramework);
  return (own.length > 0 ? own : all.slice(0, 1)).reverse();
}

function flameTree(measure, withFramework) {
  const root = { name: "all", kind: "framework", value: 0, children: [] };
  const hot = new Map(job.hot?.kernels.map((kernel) => [kernel.name, kernel.lines]));
  const kernels = new Set();
  for (const [site, nameText, kind, values] of job.stacks.filter((stack) => stack[3][measure] > 0)) {
    const [name, value] = [job.texts[nameText], values[measure]];
    let node = root;
    const descend = (key, fields) => ((node = childOf(node, key, fields)).value += value);
    root.value += value;
    if (site === 0 && job.sites.length > 1) descend("", { name: "(no call site)", kind: "framework" });
    for (const { name, file, line, isFramework } of callersOf(site, withFramework)) {
      const fields = { name: `${place(file, line)} ${name}`.trim(), kind: isFramework ? "framework" : "python", file };
      descend(`${name}\n${file}\n${line}`, fields);
    }
    descend(`${kind} ${name}`, { name, kind: kindOf(kind, name) });
    if (kind === "kernel" && measure === 0) kernels.add(node);
  }
  for (const kernel of kernels) {
    const lines = (hot.get(kernel.name) ?? []).slice(0, FLAME_LINES);
    kernel.children = lines.map((line) => ({
      name: `${hotPlace(line)} ${line.source ?? ""}`.trim(),
      kind: "line",
      file: line.file,
      why: whyStalled(line),
      value: kernel.value * line.share,
    }));
  }
  return root;
}

function showFlameGraph() {
  const measures = [...MEASURES.keys()].filter((measure) => job.stacks.some((stack) => stack[3][measure] > 0));
  if (measures.length === 0) return;
  const state = { measure: measures[0], withFramework: false, text: "" };
  const holder = el("div.flame");
  let chart;

  function draw() {
    const tree = flameTree(state.measure, state.withFramework);
    const show = (event, { data }) =>
      showTip(
        event,
        el("code.title", data.name),
        el("div", el("strong", MEASURES[state.measure].write(data.value)), ` · ${percent(data.value / tree.value)}`),
        [data.why, data.file].map((text) => text && el("div.note", text)),
      );
    chart = d3
      .flamegraph()
      .width(holder.clientWidth)
      .cellHeight(20)
      .inverted(true)
      .minFrameSize(2)
      .transitionDuration(0)
      .resetHeightOnZoom(true)
      .sort((a, b) => b.data.value - a.data.value)
      .tooltip(Object.assign(() => {}, { show, hide: hideTip }))
      .setSearchMatch(({ data }, text) => text !== "" && data.name.toLowerCase().includes(text))
      .setColorMapper(({ data, highlight }) => (highlight ? "#f78fd3" : colour(data.kind, data.name)));
    d3.select(fill(holder)).datum(tree).call(chart);
    if (state.text) chart.search(state.text);
    choices.forEach((choice, at) => choice.setAttribute("aria-pressed", `${measures[at] === state.measure}`));
  }

  const choices = measures.map((measure) => button(MEASURES[measure].title, () => draw((state.measure = measure))));
  const onchange = (event) => draw((state.withFramework = event.target.checked));
  const tools = el(
    "div.tools",
    el("span.choices", choices),
    searchBox("Highlight by name", (text) => chart.search((state.text = text))),
    job.frames.some((frame) => frame[3]) &&
      el("label", el("input", { type: "checkbox", onchange }), "Frameworks' frames"),
  );
  const lines = job.hot
    ? "A kernel's lines share its time as they share its PC samples, whoever launched it."
    : "`gpuwhy run --pc continuous` adds each kernel's source lines.";
  const sites = job.sites.length === 1 && " The recording has no call sites.";
  section(
    "flame",
    "Flame graph",
    tools,
    holder,
    note("Click to zoom, and on the top row to go back. ", prose(lines), sites),
  );
  whenShaped(holder, draw);
}
