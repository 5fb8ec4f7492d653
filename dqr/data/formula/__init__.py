"""Formulas: formulaic reads them and supplies the transforms, and these modules apply them to one
partition at a time, so that a row is coded alike wherever it lies."""
