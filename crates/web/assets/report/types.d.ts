// The JSON data of a report, as serialized by `src/report`.

interface ReplayReport {
  title: string;
  version: string;
  provenance: string;
  verdict: ReportSummary;
  scale: { nodes: number; cpus: number; gpus: number; counts_gpus: boolean; wide: number };
  dated: boolean;
  grid: Grid;
  outcomes: Outcome[];
  baseline: number;
  waits: { by: string; groups: { label: string; waits: (WaitStatistics | null)[] }[] }[];
  shares: { by: string; parties: { label: string; standings: ShareFractions[] }[] };
}

interface ReportSummary {
  headline: string;
  findings: string[];
  cautions: string[];
}

interface Outcome {
  name: string;
  recorded: boolean;
  comparable: boolean;
  compared_wait: number | null;
  metrics: Metrics;
  in_use: number[];
  waiting: number[];
  idle: { label: string; hours: number }[];
  people: { users: Counts; jobs: Counts; gainers: WaitChange[]; losers: WaitChange[] } | null;
}

type Metrics = Record<
  | "jobs"
  | "slowdown"
  | "gpu_utilization"
  | "cpu_utilization"
  | "wait"
  | "user_wait"
  | "wide_wait"
  | "median_wait"
  | "p99_wait"
  | "max_wait",
  number | null
>;

interface Counts {
  sooner: number;
  same: number;
  later: number;
}
interface WaitChange {
  user: string;
  jobs: number;
  before: number;
  after: number;
}
interface ShareFractions {
  target: number;
  due: number;
  received: number;
}
