mod bans;
mod exchange;
mod fleet;
mod wire;
