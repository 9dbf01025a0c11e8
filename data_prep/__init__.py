"""Commands that turn imagery and labels into TFRecords."""
