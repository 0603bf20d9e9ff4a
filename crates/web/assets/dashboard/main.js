// The layout shared by all pages, and the polling loop.

import { h, renderEmptyState } from "../shared/dom.js";
import { formatDuration, formatTimestamp } from "../shared/format.js";
import { buildUpdatedUrl, buildUrl, getRoute, saveTokenFromUrl } from "./address.js";
import { renderJobPage } from "./pages/job.js";
import { renderNodesPage } from "./pages/nodes.js";
import { renderOverviewPage } from "./pages/overview.js";
import { renderPlanPage } from "./pages/plan.js";
import { renderQueuePage } from "./pages/queue.js";
import { renderShadowPage } from "./pages/shadow.js";
import { renderSharesPage } from "./pages/shares.js";
import { renderWhenPage } from "./pages/when.js";
import { patchChildren } from "./patch.js";
import { renderWithScrollRestoration } from "./scroll.js";

/** @typedef {import("../shared/dom.js").Child} Child */

/**
 * Pages that the server computes for each request are polled less often.
 * @type {Map<string, { label: string, render: PageRenderer<never>, pollSeconds: number, parent?: string }>}
 */
const PAGES = new Map([
  [
    "overview",
    { label: "Overview", render: /** @type {PageRenderer<never>} */ (renderOverviewPage), pollSeconds: 2 },
  ],
  ["nodes", { label: "Nodes", render: renderNodesPage, pollSeconds: 2 }],
  ["plan", { label: "Plan", render: renderPlanPage, pollSeconds: 5 }],
  ["queue", { label: "Queue", render: renderQueuePage, pollSeconds: 2 }],
  ["job", { label: "Job", render: renderJobPage, pollSeconds: 5, parent: "queue" }],
  ["when", { label: "When", render: renderWhenPage, pollSeconds: 15 }],
  ["shares", { label: "Shares", render: renderSharesPage, pollSeconds: 5 }],
  ["shadow", { label: "Shadow", render: renderShadowPage, pollSeconds: 10 }],
]);
const RETRY_SECONDS = 2;
/** A reply that takes longer is reported as missing. The request stays open. */
const REPLY_TIMEOUT_SECONDS = 5;

const topBar = h("header.top-bar");
const alerts = h("div.alerts", { role: "alert" });
const main = h("main", { tabindex: -1 });
/** @type {Status | undefined} */
let status;
/** The URL fragment that `main` was rendered for. @type {string | undefined} */
let renderedUrl;
/** When the data in `main` was read. @type {number | undefined} */
let dataTime;
let isOutOfDate = false;
let abortController = new AbortController();
let refreshTimer = 0;

async function refreshPage() {
  clearTimeout(refreshTimer);
  abortController.abort();
  const { signal } = (abortController = new AbortController());
  const { page, query } = getRoute();
  const pageConfig = PAGES.get(page);
  renderTopBar();
  if (!pageConfig) return renderMain(renderEmptyState("There is no such page."));
  const warningTimer = setTimeout(() => {
    if (!isOutOfDate) reportOutage(`no reply from the daemon in ${REPLY_TIMEOUT_SECONDS} s`);
  }, REPLY_TIMEOUT_SECONDS * 1000);
  const response = await fetchPage(page, query, signal).catch(() => ({
    statusCode: 503,
    text: "the dashboard does not answer",
  }));
  clearTimeout(warningTimer);
  if (signal.aborted) return;
  if (response.statusCode === 401) return renderMain(renderTokenForm());
  if (response.statusCode === 200) {
    /** @type {PageResponse<never>} */
    const body = JSON.parse(response.text);
    const ignored = [...new URLSearchParams(body.ignored.join("&"))];
    ignored.forEach(([name]) => query.delete(name));
    status = body.status;
    renderMain(
      [
        renderNotices(ignored, formatPrivacyNotice(page, status)),
        pageConfig.render(body.page, query, body.now, status),
      ].flat(),
    );
    dataTime = body.now;
    setAlert(formatFailure(status));
  } else {
    // Keep the stale content while the user corrects a query or the daemon restarts.
    const isOtherJob = page === "job" && renderedUrl !== location.hash;
    if (main.dataset.page !== page || isOtherJob || response.statusCode === 404) renderMain(null);
    if (response.statusCode < 500) setAlert(response.text);
    else reportOutage(response.text);
  }
  renderTopBar();
  const seconds = response.statusCode < 500 ? pageConfig.pollSeconds : RETRY_SECONDS;
  refreshTimer = setTimeout(() => document.hidden || refreshPage(), seconds * 1000);
}

/**
 * @param {string} page
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
async function fetchPage(page, query, signal) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const headers = { Authorization: `Bearer ${encodeURI(localStorage.getItem("token") ?? "")}` };
  const values = new URLSearchParams({ ...Object.fromEntries(query), zone });
  const response = await fetch(`data/${page}?${values}`, { headers, signal });
  return { statusCode: response.status, text: await response.text() };
}

/** @param {Child} contents */
function renderMain(contents) {
  const { page, query } = getRoute();
  const isOtherPage = main.dataset.page !== page;
  const render = () => {
    if (isOtherPage) main.replaceChildren();
    patchChildren(main, h("main", {}, contents));
  };
  // Only a change of sort order or of the form leaves the user where they were.
  const getListPosition = (/** @type {URLSearchParams} */ values) =>
    `${values.get("page")} ${values.get("id")}`;
  const hasMoved = getListPosition(query) !== getListPosition(getRoute(renderedUrl ?? "").query);
  renderWithScrollRestoration(render, () => (isOtherPage || hasMoved) && scrollTo(0, 0));
  if (isOtherPage && renderedUrl !== undefined) main.focus({ preventScroll: true });
  dataTime = undefined;
  setAlert(null);
  if (renderedUrl !== location.hash || isOtherPage) {
    for (const input of main.querySelectorAll("input")) {
      if (input !== document.activeElement) input.value = query.get(input.name) ?? "";
    }
  }
  main.dataset.page = page;
  main.dataset.url = renderedUrl = location.hash;
  document.title = [main.querySelector("h1")?.textContent, status?.cluster_name, "Slotwise"]
    .filter(Boolean)
    .join(" · ");
}

/**
 * The container is always present, so that a notice does not shift the nodes that are patched.
 * @param {[string, string][]} ignored The invalid query parameters.
 * @param {string | false} privacyNotice
 */
function renderNotices(ignored, privacyNotice) {
  const texts = ignored.map(
    ([name, value]) => `The address has an invalid “${name}”, “${value}”. The default is used.`,
  );
  const renderNotice = (/** @type {string | false} */ text) => text && h("p.notice", {}, text);
  return h("div.notices", {}, [...texts, privacyNotice].map(renderNotice));
}

/**
 * @param {string} page
 * @param {Status} status
 */
function formatPrivacyNotice(page, { visibility, caller }) {
  const hidden = [
    visibility.private_jobs && page !== "shares" && "other users’ jobs",
    visibility.private_usage && ["overview", "shares"].includes(page) && "other users’ usage",
    visibility.private_nodes && ["overview", "nodes", "plan"].includes(page) && "its nodes",
    visibility.private_reservations && ["overview", "plan"].includes(page) && "its reservations",
  ].filter((item) => item !== false);
  const list = new Intl.ListFormat("en-GB").format(hidden);
  return hidden.length > 0 && `This site keeps ${list} private. This page shows only what ${caller} may see.`;
}

/** @param {string} cause */
function reportOutage(cause) {
  const age = dataTime === undefined ? "" : ` since ${formatTimestamp(dataTime)}`;
  setAlert(`Not up to date${age}. Trying again: ${cause}`);
  isOutOfDate = true;
}

/** @param {Status} status */
function formatFailure({ storage_failure, stale }) {
  if (storage_failure) return `No job is accepted or started: ${storage_failure}`;
  return stale && `This data is stale: ${stale.engine} was last read ${formatDuration(stale.age)} ago.`;
}

/** @param {Status} status */
function formatMode({ mode, engine, is_shadow, health }) {
  if (is_shadow) return `shadowing ${engine}`;
  if (health.lease?.role === "standby") return `standing by for ${engine}`;
  return { local: "one machine", watch: `watching ${engine}`, steer: `steering ${engine}` }[mode];
}

/** @param {string | null} text */
function setAlert(text) {
  isOutOfDate = false;
  patchChildren(alerts, h("div", {}, text && h("p.alert", {}, text)));
}

function renderTopBar() {
  const { page } = getRoute();
  const activePage = PAGES.get(page)?.parent ?? page;
  const topLevelPages = [...PAGES].filter(
    ([name, { parent }]) => !parent && (name !== "shadow" || status?.is_shadow),
  );
  const links = topLevelPages.map(([name, { label }]) =>
    h("a", { href: buildUrl(name), "aria-current": name === activePage && "page" }, label),
  );
  const icon = h("img", { src: "assets/dashboard/icon.svg", alt: "" });
  const clusterLabel =
    status && h("p.cluster-label", {}, h("b", {}, status.cluster_name), h("small", {}, formatMode(status)));
  const brand = h("a.brand", { href: buildUrl("overview") }, icon, "Slotwise");
  patchChildren(topBar, h("header", {}, brand, h("nav", { "aria-label": "Pages" }, links), clusterLabel));
}

function renderTokenForm() {
  const input = h("input", { name: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  return h(
    "form.card.token-form",
    { id: "token" },
    h("h1", {}, "This dashboard needs its token"),
    h(
      "p",
      {},
      "Open the link that ",
      h("code", {}, "slotwise dashboard"),
      " printed, or ask whoever runs it.",
    ),
    h("label", {}, "Token", input),
    localStorage.getItem("token") !== null &&
      h(
        "p.alert",
        { role: "alert" },
        "That token is wrong. The dashboard may have restarted with a new one.",
      ),
    h("button.primary", {}, "Open"),
  );
}

/** @param {HTMLFormElement} form */
function submitForm(form) {
  const values = Object.fromEntries(
    [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]),
  );
  if (form.id === "token") {
    localStorage.setItem("token", values.token);
    renderedUrl = undefined;
  } else if (form.role === "search") {
    history.replaceState(history.state, "", buildUpdatedUrl(values));
  } else {
    history.pushState(null, "", buildUpdatedUrl({ ...values, ask: true }));
  }
  refreshPage();
}

main.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target instanceof HTMLFormElement) submitForm(event.target);
});
main.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.form?.role === "search") submitForm(target.form);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  const search = main.querySelector("[role=search] input");
  if (search instanceof HTMLInputElement) {
    event.preventDefault();
    search.focus();
  }
});
addEventListener("hashchange", () => {
  if (document.activeElement instanceof HTMLInputElement) document.activeElement.blur();
  saveTokenFromUrl();
  refreshPage();
});
document.addEventListener("visibilitychange", () => document.hidden || refreshPage());

document.body.replaceChildren(topBar, alerts, main);
saveTokenFromUrl();
refreshPage();
