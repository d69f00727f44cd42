from recallboard_runner.memories.observational.notes import NOTHING

OBSERVER = (
    "You keep notes for an assistant that will never see this conversation again.\n\n"
    "{date}Conversation:\n{conversation}\n\n"
    "Write down what could matter later: facts about the people, events, plans, likes and "
    "dislikes, changes to earlier facts, and the substance of what the assistant supplied.\n"
    '- One note to a line, starting with "- [high] ", "- [medium] " or "- [low] " by how likely '
    "it is to be needed.\n"
    "- Each note stands alone and says whom it is about.\n"
    "- Copy names, numbers, codes and titles exactly.\n"
    '- Beside words such as "last week", add the date meant, if you can work it out.\n'
    f'If there is nothing to keep, write "{NOTHING}".'
)
OBSERVER_DATE = "The conversation took place on {date}.\n"

REFLECTOR = (
    "These notes have grown too long.\n\n{notes}\n\n"
    "Rewrite them at about half the length. Merge repeats, and drop [low] notes before any other. "
    "Where a fact changed, keep each value with its date. Keep names, numbers and codes exactly, "
    "and add nothing. Keep the order and the layout: one note to a line, each with the date and "
    "priority that it starts with."
)
