// Test harness: a private daemon, dashboard and browser for each test file.

import assert from "node:assert/strict";
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

export const PROGRAM = process.env.SLOTWISE;
export const DEMO = join(dirname(PROGRAM), "examples/demo");
/** Timeout of every wait. Only a failing test reaches it. */
const TIMEOUT_MS = 60_000;
const POLL_INTERVAL_MS = 200;
/** The demo simulates a week before it serves, which is slow in a debug build. */
const START_TIMEOUT_MS = 300_000;

export class Sandbox {
  directory = mkdtempSync(join(tmpdir(), "slotwise"));
  #env = {
    PATH: "/usr/bin:/bin",
    TZ: "UTC",
    SLOTWISE_HOME: this.resolvePath("home"),
    SLOTWISE_SYSROOT: this.directory,
  };
  #processes = [];
  #daemon;

  constructor() {
    mkdirSync(this.resolvePath("home"));
  }

  resolvePath(name) {
    return join(this.directory, name);
  }

  runCommand(...args) {
    return execFileSync(PROGRAM, args, {
      env: this.#env,
      cwd: this.directory,
      encoding: "utf8",
      maxBuffer: 1 << 28,
    }).trim();
  }

  runJsonCommand(...args) {
    return JSON.parse(this.runCommand(...args, "--json"));
  }

  /** Starts `program`, and returns the first line of its output that matches `pattern`. */
  async startProcess(program, args, pattern, options = {}) {
    const child = spawn(program, args, { env: this.#env, ...options });
    this.#processes.push(child);
    const outputLines = [];
    return new Promise((resolve, reject) => {
      for (const input of [child.stdout, child.stderr]) {
        createInterface({ input }).on("line", (line) =>
          pattern.test(line) ? resolve(line) : outputLines.push(line),
        );
      }
      const fail = (cause) => reject(new Error(`${program} ${cause}: ${outputLines.join("\n")}`));
      child.on("close", () => fail("exited"));
      setTimeout(() => fail(`did not print ${pattern}`), START_TIMEOUT_MS).unref();
    });
  }

  async startDaemon(program, ...args) {
    await this.startProcess(program, args, /serving on/);
    this.#daemon = this.#processes.at(-1);
    this.dashboardUrl ??= await this.startDashboard();
  }

  /** Starts a dashboard with the `spawn` options `options`, and returns its link. */
  startDashboard(program = PROGRAM, options = {}) {
    return this.startProcess(program, ["dashboard", "--listen", "127.0.0.1:0"], /^http/, options);
  }

  signalDaemon(signal) {
    this.#daemon.kill(signal);
  }

  /** Creates a page that fails `test` on any script error, CSP violation or non-local request. */
  async createPage(test, options = {}) {
    this.browser ??= await chromium.launch({ executablePath: "/usr/bin/chromium" });
    const context = await this.browser.newContext({ viewport: { width: 1440, height: 900 }, ...options });
    context.setDefaultTimeout(TIMEOUT_MS);
    const [page, errors] = [await context.newPage(), []];
    page.on("pageerror", (error) => errors.push(error.stack));
    page.on("console", (line) => /Content.Security/.test(line.text()) && errors.push(line.text()));
    page.on(
      "request",
      (request) => /^(file:|http:\/\/127\.0\.0\.1:)/.test(request.url()) || errors.push(request.url()),
    );
    test.after(async () => {
      await context.close();
      assert.deepEqual(errors, []);
    });
    return page;
  }

  /** Opens an authenticated page at `route`, such as `queue?q=train`. */
  async openDashboard(test, route, { url = this.dashboardUrl, ...options } = {}) {
    const page = await this.createPage(test, options);
    await page.goto(url);
    await waitForRender(page);
    await navigateTo(page, route);
    return page;
  }

  async close() {
    await this.browser?.close();
    spawnSync(PROGRAM, ["stop"], { env: this.#env });
    for (const child of this.#processes.filter(
      (child) => child.exitCode === null && child.signalCode === null,
    )) {
      child.kill("SIGKILL");
      await once(child, "exit");
    }
    rmSync(this.directory, { recursive: true, maxRetries: 5 });
  }
}

/** Waits until the page has rendered its current URL. */
export function waitForRender(page) {
  return page.waitForFunction(() => document.querySelector("main")?.dataset.url === location.hash);
}

export async function navigateTo(page, route) {
  await page.evaluate((hash) => (location.hash = hash), `#/${route}`);
  await waitForRender(page);
}

export async function clickLink(page, link) {
  await link.click();
  await waitForRender(page);
}

/** Returns the text of each body cell of the table in `selector`. */
export function readTableCells(page, selector) {
  const readTexts = (rows) => rows.map((row) => [...row.children].map((cell) => cell.textContent));
  return page.locator(`${selector} tbody tr`).evaluateAll(readTexts);
}

/** Navigates to `route`, and waits until the text of `selector` matches `pattern`. */
export async function waitForText(page, route, selector, pattern) {
  await navigateTo(page, route);
  await retryUntilPassed(async () => {
    assert.match((await page.locator(selector).allTextContents()).join("\n"), pattern);
  });
}

/** Navigates to `route`, and waits until the first cells of the table in `selector` are `expected`. */
export async function waitForRows(page, route, selector, expected) {
  await navigateTo(page, route);
  await retryUntilPassed(async () => {
    const rows = await readTableCells(page, selector);
    assert.deepEqual(
      rows.map(([first]) => first),
      expected,
      route,
    );
  });
}

/** Retries `check` until it does not throw, because the dashboard caches the daemon's replies. */
export async function retryUntilPassed(check) {
  for (const deadline = Date.now() + TIMEOUT_MS; ; await sleep(POLL_INTERVAL_MS)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Returns the id of each card whose table is wider than the card. */
export function listClippedTables(page) {
  const listIds = (containers) =>
    containers.filter((item) => item.scrollWidth > item.clientWidth).map((item) => item.closest(".card").id);
  return page.locator(".scroll:has(> table)").evaluateAll(listIds);
}

export function hasHorizontalOverflow(page) {
  return page.evaluate(() => document.documentElement.scrollWidth > document.documentElement.clientWidth);
}

/** Counts the pixels of `chart` that are not gray. */
export function countColoredPixels(chart) {
  return chart.locator("canvas").evaluate((canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, index) => index % 4 === 0 && Math.abs(red - data[index + 2]) > 35).length;
  });
}
