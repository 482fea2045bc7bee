// Opens a page of `gpuwhy report --html` in Chromium, for its tests and its benchmark.
// It needs scripts/setup-browser. GPUWHY_TEST_CHROMIUM names another browser than the `chromium` on PATH.

const { execFileSync } = require("node:child_process");
const path = require("node:path");
const { pathToFileURL } = require("node:url");

const tools = process.env.GPUWHY_TEST_TOOLS ?? path.join(__dirname, "../.tools");
const { chromium } = require(path.resolve(tools, "browser/node_modules/playwright-core"));

const QUIET = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];
/** Only a bound on a hang. */
const PATIENCE_MS = 120_000;

function launch() {
  const onPath = () => execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const executablePath = process.env.GPUWHY_TEST_CHROMIUM ?? onPath();
  return chromium.launch({ executablePath, args: QUIET, timeout: PATIENCE_MS });
}

/** Until the page is built, and its timeline has drawn all that it has asked for. */
async function settled(page) {
  await page.locator("#status:has-text('Opening'), [aria-busy=true]").first().waitFor({ state: "detached" });
}

/** The page's `complaints` are its errors, its console's messages, its dialogs and its requests. */
async function open(browser, file, options = {}, firstScript = null) {
  const context = await browser.newContext({ offline: true, viewport: { width: 1400, height: 900 }, ...options });
  const page = Object.assign(await context.newPage(), { complaints: [] });
  const url = pathToFileURL(file).href;
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => page.complaints.push(error.stack));
  page.on("console", (message) => page.complaints.push(message.text()));
  page.on("dialog", (dialog) => page.complaints.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (request) => request.url() === url || page.complaints.push(`a request: ${request.url()}`));
  if (firstScript) await page.addInitScript(firstScript);
  await page.goto(url);
  await settled(page);
  return page;
}

module.exports = { launch, open, settled };
