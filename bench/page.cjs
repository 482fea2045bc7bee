// The cost of `gpuwhy report --html`, and how soon its page can be used. It needs scripts/setup-browser and GNU time.
//
//     node bench/page.cjs GPUWHY RECORDING

const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { launch, open, settled } = require("../testkit/browser.cjs");

const RUNS = 5;

function make(gpuwhy, recording, file) {
  const format = "Made in %e s, with %U s of user and %S s of system time, and %M KiB of memory at most.";
  const { status } = spawnSync("time", ["-f", format, gpuwhy, "report", recording, "--html", file], {
    stdio: "inherit",
  });
  if (status !== 0) throw new Error("no page was made");
}

/** Runs in the page, from before its first byte. It notes when the timeline's last frame was painted. */
function watch() {
  const painted = () => requestAnimationFrame(() => setTimeout(() => (window.paintedMs = performance.now())));
  const onChange = ([{ target }]) => target.getAttribute("aria-busy") === "false" && painted();
  new MutationObserver(onChange).observe(document, { subtree: true, attributeFilter: ["aria-busy"] });
}

async function paintedAfter(page, ms) {
  await settled(page);
  return (await page.waitForFunction((ms) => window.paintedMs > ms && window.paintedMs, ms)).jsonValue();
}

/** Opens it, and zooms in by steps of three until a few microseconds are in view. */
async function use(browser, file) {
  const page = await open(browser, file, {}, watch);
  const [opened, zooms] = [await paintedAfter(page, 0), []];
  const cpu = await processorSeconds(browser);
  while (!/^\d\.\d+ µs|ns/.test(await page.locator(".span").textContent())) {
    const began = await page.getByTitle("Zoom in").evaluate((button) => button.click() ?? performance.now());
    zooms.push((await paintedAfter(page, began)) - began);
  }
  if (page.complaints.length > 0) throw new Error(page.complaints.join("\n"));
  return { opened, zoom: Math.max(...zooms), cpu };
}

async function processorSeconds(browser) {
  const { processInfo } = await (await browser.newBrowserCDPSession()).send("SystemInfo.getProcessInfo");
  return Math.max(...processInfo.filter(({ type }) => type === "renderer").map(({ cpuTime }) => cpuTime));
}

(async () => {
  const [gpuwhy, recording] = process.argv.slice(2);
  if (!recording) throw new Error("usage: node bench/page.cjs GPUWHY RECORDING");
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "gpuwhy-page-"));
  const [file, runs] = [path.join(folder, "page.html"), []];
  try {
    make(gpuwhy, recording, file);
    for (let run = 0; run < RUNS; run++) {
      const browser = await launch();
      runs.push(await use(browser, file).finally(() => browser.close()));
    }
  } finally {
    fs.rmSync(folder, { recursive: true });
  }
  const median = (key) => runs.map((run) => run[key]).sort((a, b) => a - b)[RUNS >> 1];
  console.log(`Usable after ${median("opened").toFixed(0)} ms, with ${median("cpu")} s of the renderer's CPU time.`);
  console.log(`The slowest step of zooming took ${median("zoom").toFixed(0)} ms. These are medians of ${RUNS} runs.`);
})();
