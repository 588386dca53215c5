"""The rules. They are pure: no storage, no network and no clock."""
