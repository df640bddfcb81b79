//! Keeps what an adapter knew of the rows outside its maps' `where` while its system is uninstalled, and hands it back.

use crate::Result;
use crate::intake::Intake;
use crate::store::Flag;
use morhub_schemas::inventory::Outsider;
use morhub_schemas::wire::Order;

/// The rows in one order.
const PAGE: usize = 100;

impl Intake<'_> {
    /// Its record keeps it even if that is deleted or erased, which the row must not bring back.
    pub fn keep_outsider(&self, system: &str, outsider: Outsider) -> Result<()> {
        let Some(mut record) = self.store.find_record(outsider.record)? else { return Ok(()) };
        let kept = record.outsiders.entry(system.to_owned()).or_default();
        kept.retain(|other| other.id != outsider.id);
        kept.push(outsider);
        self.store.put_record(record)
    }

    pub fn recall_outsiders(&mut self, system: &str) -> Result<()> {
        for type_name in self.config.types.keys() {
            let mut page = Vec::new();
            self.store.each_record(type_name, |mut record| -> Result<()> {
                page.extend(record.outsiders.remove(system).unwrap_or_default());
                if page.len() < PAGE {
                    return Ok(());
                }
                self.tell(system.to_owned(), Order::Recall(type_name.clone(), std::mem::take(&mut page)))
            })?;
            if !page.is_empty() {
                self.tell(system.to_owned(), Order::Recall(type_name.clone(), page))?;
            }
        }
        Ok(())
    }

    /// An adapter has found such a row unchanged.
    pub fn note_recalled(&self, system: &str) -> Result<()> {
        if self.store.has_flag(system, Flag::HasAbsences)? {
            self.store.put_flag(system, Flag::HasRowOutside, true)?;
        }
        Ok(())
    }
}
