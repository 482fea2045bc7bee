// The timeline: its controls, its view of time, and its rows as far as they are on the screen.

const AXIS_HEIGHT = 22;
const TALLEST = 560;
const SHORTEST_VIEW_NS = 200;
const HELP = "Drag to pan. Zoom with Ctrl and the wheel, W and S, or a double click. Click a slice for its call stack.";

/** Set once the timeline is on the page. */
let timeline;

class Timeline {
  groups = makeGroups();
  marks = makeMarks();
  selected = null;
  matches = null;

  constructor() {
    ({ whole: this.whole, begin: this.begin } = extents());
    [this.axis, this.canvas] = [el("canvas"), el("canvas.plot", { tabindex: 0, "aria-label": "Timeline" })];
    [this.labels, this.plot] = [el("div.labels"), el("div", this.canvas)];
    this.scroller = el("div.rows", { onscroll: () => this.redraw() }, this.labels, this.plot);
    [this.span, this.lack, this.details] = [el("span.span"), note(), el("div.chosen", note(HELP))];
    const kinds = new Set(job.shapes.map((shape) => shape.kind));
    const key = (kind) => el("span", el("i", { style: { background: colour(kind) } }), kind);
    const marked = this.marks.length > 0 && el("span", el("i.marked"), "incident or event");
    const tools = el(
      "div.tools",
      button("Whole run", () => this.show(...this.whole)),
      job.steady && button("All steps", () => this.show(...this.begin), "Those after the warm-up"),
      job.steady && button("Three steps", () => this.showAround(3 * job.steps.median_ns)),
      button("−", () => this.zoomBy(1 / 3), "Zoom out"),
      button("+", () => this.zoomBy(3), "Zoom in"),
      kinds.size > 0 && searchBox("Highlight by name", (text) => this.highlight(text)),
      el("span.legend", KINDS.filter((kind) => kinds.has(kind)).map(key), marked),
    );
    const frame = el("div.timeline", el("div.axis", this.span, this.axis), this.scroller);
    const untraced =
      !job.traced && kinds.size > 0 && note(prose("There are no GPU times: `gpuwhy run --trace` records them."));
    this.section = section("timeline", "Timeline", untraced, tools, frame, this.lack, this.details);

    this.zoom = d3
      .zoom()
      .scaleExtent([1, (this.whole[1] - this.whole[0]) / SHORTEST_VIEW_NS])
      // The wheel alone scrolls the page, until the timeline is clicked.
      .filter((event) => (event.type === "wheel" ? event.ctrlKey || this.hasFocus() : !event.button))
      .wheelDelta((event) => Math.max(-1, Math.min(1, -event.deltaY * (event.deltaMode ? 0.2 : 0.01))))
      .clickDistance(3)
      .on("zoom", ({ transform }) => this.moved(transform));
    d3.select(this.canvas)
      .call(this.zoom)
      .on("dblclick.zoom", (event) => this.zoomBy(event.shiftKey ? 1 / 4 : 4, d3.pointer(event)))
      .on("pointermove", (event) => this.hover(event))
      .on("pointerleave", hideTip)
      .on("pointerdown", () => this.canvas.focus({ preventScroll: true }))
      .on("click", (event) => this.select(this.under(event).slice))
      .on("keydown", (event) => this.key(event));
    this.arrange();
    whenShaped(this.plot, (width) => this.resize(width));
  }

  hasFocus() {
    return document.activeElement === this.canvas;
  }

  arrange() {
    this.rows = layOut(this.groups);
    const label = ({ group, label, scale, top, height }) => {
      const style = { top: `${top}px`, height: `${height}px` };
      if (!group) return el("div", { style, title: label }, label, scale && el("small", scale));
      const onclick = () => {
        group.isOpen = !group.isOpen;
        this.arrange();
        this.labels.children[this.rows.findIndex((row) => row.group === group)].focus({ preventScroll: true });
      };
      return el("button", { style, onclick, title: group.label, "aria-expanded": `${group.isOpen}` }, group.label);
    };
    const height = d3.sum(this.rows, (row) => row.height);
    fill(this.labels, this.rows.map(label)).style.height = `${height}px`;
    this.height = Math.min(height, TALLEST);
    this.scroller.style.height = `${this.height}px`;
    this.redraw();
  }

  resize(width) {
    const { from, to } = this.view ?? { from: this.begin[0], to: this.begin[1] };
    const box = [
      [0, 0],
      [(this.width = Math.max(width, 1)), 1],
    ];
    this.zoom.extent(box).translateExtent(box);
    this.show(from, to);
  }

  show(from, to) {
    const [start, end] = this.whole;
    const length = Math.min(Math.max(to - from, SHORTEST_VIEW_NS), end - start);
    const left = Math.max(start, Math.min((from + to - length) / 2, end - length));
    const transform = d3.zoomIdentity.translate((-(left - start) / length) * this.width, 0);
    d3.select(this.canvas).call(this.zoom.transform, transform.scale((end - start) / length));
  }

  /** Around the middle of the view, or else of the steps. */
  showAround(length) {
    const [middle, [first, last]] = [(this.view.from + this.view.to) / 2, this.begin];
    const centre = middle > first && middle < last ? middle : (first + last) / 2;
    this.show(centre - length / 2, centre + length / 2);
  }

  moved({ k, x }) {
    const length = (this.whole[1] - this.whole[0]) / k;
    const from = this.whole[0] - (x / this.width) * length;
    this.view = makeView(from, from + length, this.width);
    hideTip();
    this.redraw();
  }

  /** Around a point, or else the chosen slice, or else the middle. */
  zoomBy(factor, point) {
    const x = this.selected && this.view.x((this.selected.start + this.selected.end) / 2);
    this.zoom.scaleBy(d3.select(this.canvas), factor, point ?? [x > 0 && x < this.width ? x : this.width / 2, 0]);
  }

  key(event) {
    const { from, to } = this.view;
    const pan = (share) => this.show(from + share * (to - from), to + share * (to - from));
    const key = event.ctrlKey || event.metaKey || event.altKey ? "" : event.key.toLowerCase();
    if (["w", "+", "="].includes(key)) this.zoomBy(1.5, this.pointer);
    else if (["s", "-"].includes(key)) this.zoomBy(1 / 1.5, this.pointer);
    else if (["a", "arrowleft"].includes(key)) pan(-0.2);
    else if (["d", "arrowright"].includes(key)) pan(0.2);
    else if (key === "escape") {
      this.select(null);
      this.canvas.blur();
    } else return;
    event.preventDefault();
  }

  highlight(text) {
    const found = new Set(job.shapes.filter((shape) => shape.name.toLowerCase().includes(text)));
    this.matches = text ? (shape) => found.has(shape) : null;
    this.redraw();
  }

  under(event) {
    const [x, y] = (this.pointer = d3.pointer(event, this.canvas));
    const ns = this.view.from + x / this.view.scale;
    const row = this.rows.findLast((row) => row.top <= y + this.scroller.scrollTop);
    const slice = row?.tracks && findUnder(row, this.view, ns);
    const mark = this.marks.find((mark) => Math.abs(this.view.x(mark.ns) - x) <= REACH);
    return { ns, row, mark, slice: slice && { ...slice, track: row.tracks[0], process: row.process } };
  }

  hover(event) {
    const { ns, row, mark, slice } = this.under(event);
    const words = mark?.text ?? (slice ? describeSlice(slice) : row?.lines && describeChart(row, ns));
    if (words && !event.buttons) showTip(event, words);
    else hideTip();
  }

  select(slice) {
    this.selected = slice;
    const zoom = () => this.show(2 * slice.start - slice.end, 2 * slice.end - slice.start);
    const frames = slice?.count === 1 ? framesOf(slice.shape.site) : [];
    const words = slice && el("div", describeSlice(slice), el("div.tools", button("Zoom to it", zoom)));
    fill(this.details, words ?? note(HELP), frames.length > 0 && stack(frames));
    this.redraw();
  }

  /** Opens a process's rows, and scrolls to them. */
  reveal(process) {
    const group = this.groups.find((group) => group.process && group.process === process);
    if (group) {
      group.isOpen = true;
      this.arrange();
      this.scroller.scrollTop = this.rows.find((row) => row.group === group).top;
    }
    this.section.scrollIntoView();
  }

  showStretch({ rank, pid, start_ns, end_ns }) {
    const margin = (end_ns - start_ns) / 20;
    this.show(start_ns - margin, end_ns + margin);
    this.reveal(job.processes.find((process) => process.rank === rank && process.pid === pid));
  }

  /** Gives whether the page has such a slice. */
  async showKernel(name) {
    const slice = await findByName(name);
    if (!slice) return false;
    const margin = 8 * (slice.end - slice.start);
    this.show(slice.start - margin, slice.end + margin);
    this.select(slice);
    this.reveal(slice.process);
    return true;
  }

  redraw = () => {
    this.section.setAttribute("aria-busy", "true");
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
      this.section.setAttribute("aria-busy", `${Tile.pending > 0}`);
    });
  };

  draw() {
    const { view, height, selected } = this;
    const ticks = paintAxis(cleared(this.axis, view.width, AXIS_HEIGHT), view, AXIS_HEIGHT);
    const context = cleared(this.canvas, view.width, height);
    const upright = (ns, width = 1) => context.fillRect(Math.round(view.x(ns)), 0, width, height);
    context.fillStyle = themed("grid");
    for (const x of ticks) context.fillRect(x, 0, 1, height);

    let lacksSlices = false;
    const options = { slicesOf: unpacker(MOST_UNPACKED / 2, this.redraw), matches: this.matches };
    for (const row of this.rows) {
      const top = row.top - this.scroller.scrollTop;
      if (top + row.height < 0 || top > height) continue;
      context.fillStyle = themed("grid");
      if (row.group) context.fillRect(0, top, view.width, row.group.isOpen ? row.height : 1);
      if (row.lines) paintChart(context, row, view, top + 2, row.height - 4);
      if (!row.tracks) continue;
      lacksSlices = paintTracks(context, row.tracks, view, top + 2, row.height - 3, options) || lacksSlices;
      if (!row.tracks.includes(selected?.track)) continue;
      const [left, right] = [selected.start, selected.end].map((ns) => Math.max(-9, Math.min(view.x(ns), 1e4)));
      context.strokeStyle = themed("text");
      context.strokeRect(left, top + 1.5, Math.max(right - left, 1), row.height - 2);
    }
    context.fillStyle = themed("bad");
    for (const mark of this.marks) upright(mark.ns);
    context.fillStyle = themed("accent");
    if (selected?.launched != null) upright(selected.launched);

    fill(this.span, `${time(view.to - view.from)} in view`);
    const command = lacksSlices && commandFor(view);
    fill(this.lack, command && ["Where it is hatched, this page has only the outline. For all: ", el("code", command)]);
  }
}
