from recallboard_store.diagnosis import findings_table, levels_table, slots_table

__all__ = ["findings_table", "levels_table", "slots_table"]
