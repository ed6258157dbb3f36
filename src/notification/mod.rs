//! The notification agent: installs triggers in a source, reads its transition log, prunes it.
