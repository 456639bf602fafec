// Counts the different words in some made-up texts, too slowly. docs/walkthrough.md finds out why.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TEXTS = 20, LENGTH = 120000 };

static void make_up(char *text) {
    for (size_t i = 0; i < LENGTH; i++)
        text[i] = "Etaoin Shrdlu "[rand() % 14];
}

static void lowercase(char *text) {
    for (size_t i = 0; i < strlen(text); i++)
        text[i] = tolower((unsigned char)text[i]);
}

static int compare(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static size_t count_different(char *text) {
    static char *words[LENGTH];
    size_t count = 0, different = 0;
    for (char *word = strtok(text, " "); word; word = strtok(NULL, " "))
        words[count++] = word;
    qsort(words, count, sizeof *words, compare);
    for (size_t i = 0; i < count; i++)
        different += i == 0 || strcmp(words[i - 1], words[i]) != 0;
    return different;
}

int main(void) {
    static char text[LENGTH + 1];
    size_t sum = 0;
    for (int i = 0; i < TEXTS; i++) {
        make_up(text);
        lowercase(text);
        sum += count_different(text);
    }
    printf("%zu different words a text\n", sum / TEXTS);
}
