"""Many fits at once: of many responses, of many groups, and tests of many candidate columns."""
