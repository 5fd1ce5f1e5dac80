"""From a bundle to an arm: exporting, choosing where a policy runs, and recording what it does."""
