//! The generic resources that a job requests for itself, and for each node, socket and task.

use slotwise_core::{Gres, Name};
use slotwise_formats::gres;

use super::row::{Field, JobRow};

/// Zero means that a count was not requested.
#[derive(Default)]
pub struct GresRequest {
    pub gpus_per_job: u64,
    pub gpus_per_node: u64,
    pub gpus_per_task: u64,
    pub gpu_model: Option<Name>,
    /// The other resources, for each node.
    pub others: Vec<Gres>,
    /// The request has something that the fields above only approximate.
    pub is_inexact: bool,
}

impl GresRequest {
    pub fn from_row(row: &JobRow) -> GresRequest {
        let mut request = GresRequest::default();
        let sockets = row.get_number(Field::SocketsPerNode).unwrap_or(1u64);
        let per_socket = request.add_list(row, Field::PerSocket).saturating_mul(sockets);
        request.gpus_per_node = request.add_list(row, Field::PerNode).max(per_socket);
        request.gpus_per_job = request.add_list(row, Field::PerJob);
        request.gpus_per_task = request.add_list(row, Field::PerTask);
        request.others = gres::merge_overlapping(std::mem::take(&mut request.others));
        request
    }

    /// Records the list in `field`, and returns its GPU count.
    fn add_list(&mut self, row: &JobRow, field: Field) -> u64 {
        let list = gres::parse_list(row.get_text(field));
        self.is_inexact |= list.is_err();
        let mut gpu_count = 0u64;
        for gres in list.into_iter().flatten().filter(|it| it.count > 0 && &*it.id.name != "cpu") {
            if gres.id.is_gpu() {
                let model = gres.id.model.or(self.gpu_model.clone());
                let has_two_types =
                    gpu_count > 0 || (self.gpu_model.is_some() && model != self.gpu_model);
                self.is_inexact |= has_two_types;
                self.gpu_model = model.filter(|_| !has_two_types);
                gpu_count = gpu_count.saturating_add(gres.count);
            } else if field == Field::PerNode {
                self.others.push(gres);
            } else {
                self.is_inexact = true;
                self.others.push(Gres { count: 1, ..gres });
            }
        }
        gpu_count
    }
}
