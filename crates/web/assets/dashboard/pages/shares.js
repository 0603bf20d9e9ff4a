// The fair-share tree.

import { getColor, renderMeter } from "../../shared/bars.js";
import { h, renderCard, renderEmptyState, renderTable } from "../../shared/dom.js";
import { formatNumber, formatPercent } from "../../shared/format.js";
import { renderFilterLink, renderHeading, renderPager, renderSearchBox } from "../parts.js";

const HEADINGS = [
  "Account or user",
  ">Shares",
  ">Due",
  ">Used",
  "Usage against share",
  ">Billed hours",
  ">Factor",
];
const NOTE =
  "Each row is measured among its siblings: Due is its share, and Used its decayed usage. A higher factor goes first.";

/** @type {PageRenderer<SharesPage>} */
export function renderSharesPage({ rows, paging, billing_note }, query) {
  const isFiltered = query.has("q");
  const list = renderTable(
    HEADINGS,
    rows.map((share) => renderShareCells(share, isFiltered)),
  );
  return [
    renderHeading("Fair share", renderSearchBox("User or account")),
    renderCard(
      "Accounts and users",
      NOTE,
      rows.length > 0 ? list : renderEmptyState("Nobody is listed."),
      renderPager(paging),
      h("p.note", {}, billing_note),
    ),
  ];
}

/**
 * @param {Share} share
 * @param {boolean} isFiltered If true, the row of the parent account may be absent.
 */
function renderShareCells({ account, user, depth, shares, share, usage, usage_share, factor }, isFiltered) {
  const name =
    user === null ? h("b", {}, renderFilterLink("account", account)) : renderFilterLink("user", user);
  return [
    h(
      "span.tree-node",
      { "--depth": depth - 1 },
      name,
      isFiltered && user !== null && h("small", {}, ` in ${account}`),
    ),
    formatNumber(shares),
    formatPercent(share, 1),
    formatPercent(usage_share, 1),
    renderMeter(usage_share, getColor(usage_share > share ? 1 : 0), share),
    formatNumber(usage / 3600),
    factor?.toFixed(3),
  ];
}
