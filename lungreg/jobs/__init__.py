"""One function per job: scans and settings in, a result out."""
