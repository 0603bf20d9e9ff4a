// Response types of `src/dashboard/pages`.

interface PageResponse<Page> {
  now: number;
  status: Status;
  /** The `name=value` of each invalid query parameter. */
  ignored: string[];
  page: Page;
}
interface Status {
  cluster_name: string;
  mode: "local" | "watch" | "steer";
  engine: string;
  caller: string;
  visibility: Record<"private_jobs" | "private_usage" | "private_nodes" | "private_reservations", boolean>;
  storage_failure: string | null;
  is_shadow: boolean;
  health: { lease: { role: "holder" | "standby" | "handed_back" } | null };
  stale: { engine: string; age: number } | null;
}
/** Renders the contents of `main`. */
type PageRenderer<Page> = (
  page: Page,
  query: URLSearchParams,
  now: number,
  status: Status,
) => import("../shared/dom.js").Child;

interface ResourceTotals {
  gpus: number;
  cpus: number;
  memory_mb: number;
}
interface Gres {
  /** The name, with the type if there is one. */
  name: string;
  count: number;
}
interface Paging {
  total: number;
  page: number;
  size: number;
}
interface Palette {
  by_account: boolean;
  names: string[];
}
interface JobName {
  id: string;
  name: string;
  user: string;
  account: string;
}
interface Job extends JobName {
  /** The id as `squeue` prints it. */
  label: string;
  tasks: number | null;
  qos: string;
  partitions: string[];
  state: string;
  size: ResourceTotals;
  /** On each node, other than GPUs. */
  gres: Gres[];
  licenses: Record<string, number>;
  node_count: number;
  nodes: string;
  limit: number | null;
  submitted: number;
  started: number | null;
  ended: number | null;
  reason: string | null;
}
interface Demand {
  running: number;
  held: ResourceTotals;
  waiting: number;
  requested: ResourceTotals;
}
interface IdleResources {
  cause: string;
  label: string;
  gpus: number;
  cpus: number;
  gres?: Gres[];
  job?: string | null;
}

interface OverviewPage {
  capacity: ResourceTotals;
  allocated: ResourceTotals;
  nodes: { up: number; drained: number; draining: number; down: number };
  jobs: Demand;
  user_count: number;
  users: [string, Demand][];
  reasons: [string, number][];
  idle: IdleResources[];
  reserve: InteractivePool | null;
  maintenance: { name: string; nodes: string[]; start: number; end: number } | null;
  score: { early: number; within: number; late: number } | null;
  grid: Grid;
  curves: { gpus: number[]; cpus: number[]; waiting: number[] };
  waits: [string, WaitStatistics][];
}
interface InteractivePool {
  measure: "gpus" | "cpus";
  in_force: boolean;
  size: number;
  in_use: number;
  idle: number;
  lent: number;
  unavailable: number;
}

interface NodesPage {
  nodes: NodeTile[];
  licenses: { name: string; total: number; used: number }[];
  paging: Paging;
  palette: Palette;
}
interface NodeTile {
  name: string;
  state: string;
  notes: string[];
  models: string[];
  features: string[];
  capacity: ResourceTotals;
  allocated: ResourceTotals;
  gres: { id: string; total: number; allocated: number }[];
  jobs: (JobName & { size: ResourceTotals; gres: Gres[]; devices: number[]; until: number | null })[];
  /** Held by jobs that the dashboard may not show. */
  private: ResourceTotals;
  idle: IdleResources[];
}

interface PlanPage {
  start: number;
  end: number;
  cut_at: number | null;
  jobs: PlanEntry[];
  rows: PlanRow[];
  next: (PlanEntry & { nodes: string })[];
  /** The first pending jobs for which the plan has no nodes. */
  unassigned: { job: JobName & { label: string }; start: number | null; reason: string }[];
  unassigned_count: number;
  has_gpus: boolean;
  paging: Paging;
  palette: Palette;
}
interface PlanEntry {
  job: JobName;
  firmness: "running" | "reserved" | "tentative";
  /** By time limits. */
  start: number;
  end: number | null;
  likely: number | null;
  size: ResourceTotals;
}
interface PlanRow {
  name: string;
  state: string;
  lanes: number;
  reserve: number;
  private: number;
  /** Index into `jobs`, start lane, and end lane (exclusive). */
  blocks: [number, number, number][];
  windows: { kind: "maintenance" | "reservation"; name: string; start: number; end: number }[];
}

interface QueuePage {
  rows: (Job & { likely: number | null })[];
  paging: Paging;
  running: number;
  waiting: number;
}

interface Forecast {
  low: number;
  likely: number;
  high: number;
  by_limits: number | null;
}
interface Section {
  title: string;
  lines: string[];
}
interface JobPage {
  job: Job;
  sections: Section[];
  forecast: Forecast | null;
  priority: { tier: number; parts: [string, number][]; total: number } | null;
  is_flood_controlled: boolean;
}

interface WhenPage {
  answer: { sections: Section[]; forecast: Forecast | null; job: ResolvedJob } | null;
  refusal: string | null;
  openings: BackfillWindow[];
  has_gpus: boolean;
  models: string[];
  gres: string[];
  licenses: string[];
  partitions: string[];
}
interface ResolvedJob {
  node_count: number;
  per_node: ResourceTotals;
  limit: number | null;
  partitions: string[];
  account: string;
  qos: string;
}
interface BackfillWindow {
  /** The form's values for a job that fills the window. */
  form: {
    partition: string;
    qos: string | null;
    nodes: number;
    gpus: number | null;
    model: string | null;
    cpus: number;
    memory: string;
    time: string | null;
  };
  time_limit: number | null;
}

interface SharesPage {
  rows: Share[];
  billing_note: string;
  paging: Paging;
}
interface Share {
  account: string;
  user: string | null;
  depth: number;
  shares: number;
  share: number;
  usage: number;
  usage_share: number;
  factor: number | null;
}
interface ShadowWaits {
  mean: number;
  median: number;
  p90: number;
}
interface ShadowOutcome {
  start: number | null;
  nodes: string | null;
  wait: number;
}
interface ShadowJob {
  name: string;
  user: string;
  task_count: number;
  eligible: number | null;
  cancelled: number | null;
  actual: ShadowOutcome;
  shadow: ShadowOutcome;
  is_provisional: boolean;
  unplaced_reason: string | null;
}
interface ShadowPage {
  start: number;
  end: number;
  summary: {
    job_count: number;
    earlier_count: number;
    later_count: number;
    provisional_count: number;
    unplaced_count: number;
    actual_waits: ShadowWaits | null;
    shadow_waits: ShadowWaits | null;
  };
  rows: { id: string; job: ShadowJob }[];
  paging: Paging;
}
