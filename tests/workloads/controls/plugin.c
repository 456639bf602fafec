/* Its function leaves the stack by a jump. */
void plugin_entry(void (*phase)(void)) { phase(); }
