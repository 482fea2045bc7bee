// The top of the page: the job, its verdict and its findings. And the bottom: what could not be seen.

function showHeading() {
  const lasted = time(job.duration_ms * 1e6);
  const [name, state] = job.alone
    ? [job.nodes.length === 1 ? job.nodes[0].host : count(job.nodes.length, "node"), `sampled for ${lasted}`]
    : [job.program || "The job", job.ending ? `${job.ending} after ${lasted}` : `had run for ${lasted}`];
  document.title = `${name} · gpuwhy`;
  const hosts = new Set(job.processes.map((process) => process.host));
  const ranks = new Set(job.processes.map((process) => process.rank ?? 0));
  const started = job.started_unix_ms > 0 && new Date(job.started_unix_ms).toJSON();
  const facts = [
    started && `Started ${started.slice(0, 19).replace("T", " ")} UTC`,
    ranks.size > 1 && count(ranks.size, "rank"),
    hosts.size > 1 ? count(hosts.size, "node") : [...hosts][0],
  ];
  const selection = job.selection && el("strong", ` ${job.selection}`);
  const title = el("div", el("h1", el("code", name), ` ${state}`), note(facts.filter(Boolean).join(" · "), selection));
  document.querySelector("main").append(el("header", title, el("dl.figures", figures())));
}

function figures() {
  const { totals, steps } = job;
  const busy = job.processes.map((process) => process.busy).filter((share) => share != null);
  const figure = (value, label, title) => el("div", { title }, el("dd", value), el("dt", label));
  return [
    busy.length > 0 &&
      figure(percent(d3.sum(busy) / busy.length), "GPU busy", "In the steps, or else from its first work to its last"),
    steps && figure(time(steps.median_ns), "median step"),
    totals.kernels > 0 && figure(number(totals.kernels), `kernels in ${time(totals.kernel_ns)}`),
    totals.kernels === 0 && totals.launches > 0 && figure(number(totals.launches), "kernel launches"),
    totals.graph_launches > 0 && figure(number(totals.graph_launches), "graph launches"),
    totals.waits > 0 && figure(time(totals.wait_ns), `in ${count(totals.waits, "wait")}`),
    job.energy_joules > 0 && figure(quantity(job.energy_joules, "joules"), "GPU energy"),
  ];
}

function verdictCard(verdict, isLatest) {
  const { incident, at_ns, resumed_after_ms, lines } = verdict;
  const mood = !verdict.is_trouble ? "well" : resumed_after_ms == null ? "bad" : "past";
  const facts = [
    incident && `incident ${incident}, at ${time(Math.max(at_ns, 0))}`,
    resumed_after_ms != null && `over after ${time(resumed_after_ms * 1e6)}`,
    verdict.is_trouble && `${verdict.kind}, ${verdict.confidence}`,
  ];
  // The lines begin with the summary, wrapped.
  const rest = lines.slice(lines.findIndex((_, at) => lines.slice(0, at).join(" ").length > verdict.summary.length));
  const hasMore = lines.join(" ").length > verdict.summary.length + 1;
  const summary = el("summary", el("h3", `${verdict.summary}.`), el("span.note", facts.filter(Boolean).join(" · ")));
  const open = isLatest && mood !== "well";
  return el(`details.card.${mood}`, { open }, summary, hasMore && el("pre", rest.join("\n").trim()));
}

function showVerdicts() {
  const [latest, ...earlier] = job.verdicts;
  const all = latest.incident > job.verdicts.length ? ` of ${latest.incident - 1}` : "";
  const title = el("summary.note", `${count(earlier.length, "earlier incident")}${all}`);
  const others =
    earlier.length > 0 &&
    el(
      "details",
      title,
      earlier.map((each) => verdictCard(each, false)),
    );
  section("verdict", "Verdict", verdictCard(latest, true), others);
}

function findingCard(finding, index) {
  const frames = finding.frames.map(([name, file, line, isFramework]) => ({ name, file, line, isFramework }));
  const [callers, ranks] = [frames.length > 0 && stack(frames), job.processes.length > 1 && finding.ranks];
  const showCallers = ({ target }) => {
    target.parentElement.after(callers);
    target.remove();
  };
  return el(
    "details.card.finding",
    { open: index < 2 },
    el("summary", el("h3", `${index + 1}. ${finding.title}`), el("span.cost", finding.cost, bar(finding.share))),
    el("p", prose(finding.evidence.join(" "))),
    finding.also_at.length > 0 && el("p", "Also at ", el("code", finding.also_at.join(", ")), "."),
    el("p", el("strong", "Try: "), prose(finding.advice)),
    finding.more && note(prose(finding.more)),
    el(
      "div.tools",
      finding.example && button("Show on the timeline", () => timeline.showStretch(finding.example)),
      callers && button("Call stack", showCallers),
      ranks && el("span.note", `In ${ranks}`),
    ),
  );
}

function showFindings() {
  section("findings", "Findings", job.overview && el("p.overview", prose(job.overview)), job.findings.map(findingCard));
}

function showGaps() {
  const dropped = tilesOf(job.processes.flatMap((process) => process.tracks)).filter((tile) => !tile.element);
  const rows = (...holds) => d3.sum(dropped, (tile) => holds.includes(tile.holds) && tile.rows);
  const lacks = [
    rows("work") > 0 && `${number(rows("work"))} kernels and copies`,
    rows("phases") > 0 && count(rows("phases"), "phase"),
    rows("calls", "polls") > 0 && count(rows("calls", "polls"), "driver call"),
  ].filter(Boolean);
  const thinned =
    lacks.length > 0 &&
    `To stay within ${prefixed(job.most_bytes, "B")}, the timeline has only the outline of ${lacks.join(", ")}. ` +
      "It is hatched there, and gives the command for a page of that stretch.";
  const all = [thinned, ...job.left_out, ...job.gaps].filter(Boolean);
  if (all.length > 0)
    section(
      "gaps",
      "Not shown",
      el(
        "ul.gaps",
        all.map((sentence) => el("li", prose(sentence))),
      ),
    );
  document
    .querySelector("main")
    .append(el("footer.note", `Made by gpuwhy ${job.gpuwhy}. Drawn with D3 and d3-flame-graph.`));
}
