// Two benchmarks of Qt Test, which take 20 and 200 ms of CPU time.
#undef _GNU_SOURCE
#include "../busy.h"

#include <QtTest>

class Benchmarks : public QObject {
    Q_OBJECT
private slots:
    void brief() { QBENCHMARK { SPIN(20); } }
    void lengthy() { QBENCHMARK { SPIN(200); } }
};

QTEST_GUILESS_MAIN(Benchmarks)
#include "qt_benchmark.moc"
