/* Preloaded, it makes the daemon look like 1.5.3, the last release that exported this. */
void tcmur_handle_caw(void);

void tcmur_handle_caw(void)
{
}
