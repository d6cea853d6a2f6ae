//! Turns the probes' cells of long calls into the times that are to be spread over earlier intervals.

use pgstrace_ebpf::abi::{
    cell::{Cell, CellKey, CellKind},
    task::CallDetail,
};

use super::{measures, names::RawRow, translate::Translator};
use crate::model::{
    part::Part,
    record::{Owner, Pid},
};

impl Translator {
    pub(super) fn add_long_time(&mut self, owner: Owner, key: &CellKey, cell: &Cell) {
        // Two tasks that share a cell have added their times of day together.
        if cell.count != 1 {
            return;
        }
        let start_ns = cell.device_bytes.saturating_sub(self.started_ns);
        if key.kind == CellKind::LONG_MEASURE {
            let span_ns = start_ns..start_ns + cell.gap_ns;
            return measures::of_measure((key, cell), &mut self.names, |measure, _| {
                (self.catalog).add_long_time(
                    (owner, measure),
                    span_ns.clone(),
                    cell.total_ns,
                    None,
                );
            });
        }
        let detail: CallDetail = bytemuck::must_cast(key.detail);
        let call = (
            self.series(owner, RawRow::of_cell(key)),
            Some(Pid(cell.bytes as u32)),
        );
        let end_ns = (cell.device_bytes + cell.total_ns).saturating_sub(self.started_ns);
        for (part, span_ns, time_ns, call) in [
            (
                Part::OutsideSyscalls,
                start_ns.saturating_sub(cell.gap_ns)..start_ns,
                cell.gap_ns,
                None,
            ),
            (
                detail.part.get(),
                start_ns..end_ns,
                cell.total_ns,
                Some(call),
            ),
        ] {
            if let Some(measure) = measures::time_in(detail.caller, part) {
                self.catalog
                    .add_long_time((owner, measure), span_ns, time_ns, call);
            }
        }
    }
}
