// Spins inside the function of wrapper.c.
void wrapper(void);

void synchronize(void) { wrapper(); }

int main(void) { synchronize(); }
