"""Stored values that belong to the installation as a whole, such as its id."""

from jobsctl.state.database import Database


async def setting(database: Database, name: str, initial: str) -> str:
    """Return the stored value. The first call ever stores `initial`."""
    await database.execute("INSERT OR IGNORE INTO settings VALUES (?, ?)", (name, initial))
    ((value,),) = await database.select("SELECT value FROM settings WHERE name = ?", (name,))
    return str(value)


async def change_setting(database: Database, name: str, value: str) -> None:
    await database.execute("REPLACE INTO settings VALUES (?, ?)", (name, value))
