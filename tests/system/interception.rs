//! Makes Slurm refuse a pin in a way that the daemon cannot foresee. A job opts in with its comment.

use std::fs;

use crate::cluster::Cluster;

/// With the comment `defer`, the first pin or release also sets a begin time, and the comment
/// becomes `deferred`. With `misplace`, every pin is to node n1, and appends `+` to the comment.
const INTERCEPTION_LUA: &str = r#"
local modify_job = slurm_job_modify
function slurm_job_modify(update, job, ...)
    local text, comment = update.admin_comment or "", job.comment or ""
    local is_pin = text:find("slotwise: pinned")
    if comment == "defer" and (is_pin or text:find("slotwise: released")) then
        update.begin_time = os.time() + 3600
        update.comment = "deferred"
    elseif comment:find("^misplace") and is_pin then
        update.req_nodes = "n1"
        update.comment = comment .. "+"
    end
    return modify_job(update, job, ...)
end
return slurm.SUCCESS
"#;

/// Wraps the cluster's `job_submit.lua` in [`INTERCEPTION_LUA`]. Slurm reloads the file by itself.
pub fn intercept_pins(cluster: &Cluster) {
    let path = cluster.lab.cluster_dir().join("job_submit.lua");
    let script = fs::read_to_string(&path).expect("the script that `setup` wrote");
    fs::write(path, format!("(function()\n{script}\nend)()\n{INTERCEPTION_LUA}"))
        .expect("a script");
}
