// JSON types shared by the dashboard and the report. Times and durations are in seconds.

interface Grid {
  start: number;
  step: number;
  count: number;
}
interface WaitStatistics {
  jobs: number;
  mean: number;
  median: number;
  p90: number;
}
